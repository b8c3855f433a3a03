#ifndef RANKWATCH_TESTS_SIMULATED_GPU_NCCL_KERNEL_H_
#define RANKWATCH_TESTS_SIMULATED_GPU_NCCL_KERNEL_H_

#include <nccl.h>

#include <vector>

#include "tests/simulated_gpu/nccl_network.h"

namespace simulated_gpu {

struct NcclOperation {
  enum class Kind { kAllReduce, kBroadcast, kReduce, kAllGather, kReduceScatter, kSend, kReceive };

  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int root;  // Or the peer.
};

// What one launch does on the GPU. Calls that differ between ranks hang or give garbage. After an
// abort it ends like any other kernel, with garbage in its outputs.
void RunNcclKernel(const std::vector<NcclOperation>& operations, int rank, int size,
                   Network& network);

}  // namespace simulated_gpu

#endif  // RANKWATCH_TESTS_SIMULATED_GPU_NCCL_KERNEL_H_

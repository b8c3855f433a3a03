#ifndef RANKWATCH_COLLECTIVES_NCCL_NCCL_CALL_H_
#define RANKWATCH_COLLECTIVES_NCCL_NCCL_CALL_H_

#include <nccl.h>

#include "collectives/backend.h"

namespace rankwatch {

struct NcclTarget {
  ncclComm_t communicator;
  cudaStream_t stream;
  int rank;
  int size;
  void* scratch;  // A byte of device memory, for barriers.
};

// Hands the request to NCCL, which may return ncclInProgress.
ncclResult_t EnqueueOnNccl(const Request& request, const NcclTarget& target);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_NCCL_NCCL_CALL_H_

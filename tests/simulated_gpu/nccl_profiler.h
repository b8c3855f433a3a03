#ifndef RANKWATCH_TESTS_SIMULATED_GPU_NCCL_PROFILER_H_
#define RANKWATCH_TESTS_SIMULATED_GPU_NCCL_PROFILER_H_

#include <nccl.h>

#include <vector>

#include "progress/nccl_profiler/interface.h"
#include "tests/simulated_gpu/nccl_kernel.h"

namespace simulated_gpu {

// One communicator's calls to the plug-in that NCCL_PROFILER_PLUGIN names, in version 5 of the
// interface. Without a plug-in that loads, all of this does nothing.
class Profiler {
 public:
  Profiler(const ncclUniqueId& id, int rank, int size);

  // Returns the parents for the events of the kernel's channels.
  std::vector<void*> Launch(const std::vector<NcclOperation>& operations);
  std::vector<void*> StartChannels(const std::vector<void*>& parents);
  void Stop(const std::vector<void*>& events);
  void Finalize();

 private:
  void* Start(rankwatch::nccl::EventV5 event);

  const int rank_;
  const rankwatch::nccl::ProfilerV5* plugin_ = nullptr;
  void* context_ = nullptr;
  int mask_ = 0;
};

}  // namespace simulated_gpu

#endif  // RANKWATCH_TESTS_SIMULATED_GPU_NCCL_PROFILER_H_

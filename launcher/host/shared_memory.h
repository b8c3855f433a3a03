// Removes the files in /dev/shm that killed processes leave behind, and that would otherwise hold
// the host's memory until it reboots. Uses the standard library alone.
//
// Users also keep data sets there on purpose. So a file is removed only if its name is one that
// PyTorch, NCCL, OpenMP or Python give to temporary segments, it belonged to a process of the job,
// it was made after the job started, and no living process maps it. OpenMP's holds no data, and
// goes once its maker is dead, whoever that was.

#ifndef RANKWATCH_LAUNCHER_HOST_SHARED_MEMORY_H_
#define RANKWATCH_LAUNCHER_HOST_SHARED_MEMORY_H_

#include <sys/types.h>

#include <ctime>
#include <set>
#include <string>
#include <vector>

#include "base/procfs.h"

namespace rankwatch {

struct SharedMemoryUse {
  std::set<pid_t> processes;           // Some libraries put their pid in the name.
  std::set<std::string> mapped_files;  // Names within /dev/shm.
};

// Call before the processes die. Both functions can block on a process that is stuck in the kernel.
SharedMemoryUse FindSharedMemoryUse(const std::vector<ProcessStat>& processes);

void RemoveAbandonedSharedMemory(const SharedMemoryUse& use, std::time_t job_start);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_SHARED_MEMORY_H_

#ifndef RANKWATCH_LAUNCHER_HOST_USAGE_H_
#define RANKWATCH_LAUNCHER_HOST_USAGE_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

namespace rankwatch {

// What a process and its descendants have used since they started, those that have ended included.
struct Usage {
  int64_t cpu_ms = 0;
  uint64_t disk_bytes = 0;
  uint64_t gloo_bytes = 0;  // Written by Gloo's threads.
  bool runnable = false;    // One of them is, just now.
  bool stopped = false;     // Likewise.
  std::vector<pid_t> processes;
};

// For each of `children`, which are ours. Stops nothing, but can block on a process that is stuck
// in the kernel.
std::map<pid_t, Usage> MeasureUsage(const std::vector<pid_t>& children);

// Never blocks. 0 if the process is gone.
uint64_t ResidentMemory(pid_t pid);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_USAGE_H_

// Finds and signals the descendants of this process. Uses the standard library alone.

#ifndef RANKWATCH_BASE_PROCESS_TREE_H_
#define RANKWATCH_BASE_PROCESS_TREE_H_

#include <sys/types.h>

#include <set>
#include <vector>

#include "base/procfs.h"

namespace rankwatch {

// Our descendants, parents first, zombies included, without the subtrees of `spared`. A
// subreaper that repeats this until it is empty misses no process, however it forks or detaches.
std::vector<ProcessStat> ListDescendants(const std::set<pid_t>& spared = {});

bool IsDescendant(pid_t pid);

// Signals `process`, but never a newer process that has taken its pid.
void SendSignal(const ProcessStat& process, int signal);

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_PROCESS_TREE_H_

// Sees through the shell scripts that ranks are often wrapped in.

#ifndef RANKWATCH_LAUNCHER_HOST_WRAPPERS_H_
#define RANKWATCH_LAUNCHER_HOST_WRAPPERS_H_

#include <sys/types.h>

#include <map>
#include <vector>

#include "base/procfs.h"

namespace rankwatch {

// A shell runs no trap until its foreground command ends, and passes nothing on: that command is
// the real rank. Returns those of each of `children` that is a shell, the outermost first.
// Background commands, which a shell starts with SIGQUIT ignored, are left out.
std::map<pid_t, std::vector<ProcessStat>> FindForegroundCommands(
    const std::vector<pid_t>& children);

// For each of `children`, the process whose stack tells what it is doing: the oldest such command
// that is no shell, or else the child itself.
std::vector<pid_t> FindWorkers(const std::vector<pid_t>& children);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_WRAPPERS_H_

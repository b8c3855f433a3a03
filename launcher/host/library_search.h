#ifndef RANKWATCH_LAUNCHER_HOST_LIBRARY_SEARCH_H_
#define RANKWATCH_LAUNCHER_HOST_LIBRARY_SEARCH_H_

#include <string>

#include "base/spawn.h"

namespace rankwatch {

// Whether a process with this environment would find a shared library of this name, on its
// LD_LIBRARY_PATH or in the loader's cache. It loads nothing, but may block on a file system.
bool CanLoadLibrary(const std::string& name, const Environment& environment);

// What sets a profiler plug-in for NCCL in this environment; empty if nothing does.
std::string FindNcclProfilerSetting(const Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_LIBRARY_SEARCH_H_

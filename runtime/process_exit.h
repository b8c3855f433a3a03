// Lets the runtime act before a process exits, and keep its destructors quiet during that.

#ifndef RANKWATCH_RUNTIME_PROCESS_EXIT_H_
#define RANKWATCH_RUNTIME_PROCESS_EXIT_H_

#include <functional>

namespace rankwatch {

// Has exit call `hook` with its status, before the handlers and static destructors that were
// registered earlier, and never in a forked child. Call it once.
void AtProcessExit(std::function<void(int status)> hook);

// Whether exit has begun, or this is a child of the process that called AtProcessExit.
bool IsExitingOrForked();

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_PROCESS_EXIT_H_

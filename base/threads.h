#ifndef RANKWATCH_BASE_THREADS_H_
#define RANKWATCH_BASE_THREADS_H_

#include <functional>

#include "absl/status/status.h"
#include "base/clock.h"

namespace rankwatch {

// Runs `body` on a new thread, which leaves the signals from other processes to the program's own
// threads. `name` has at most 15 bytes, and must last.
absl::Status StartDetachedThread(const char* name, std::function<void()> body);

// Runs `work` on such a thread, and waits for it. After DeadlineExceeded it is still running, so it
// must own what it uses.
absl::Status RunWithDeadline(const char* name, Duration timeout, std::function<void()> work);

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_THREADS_H_

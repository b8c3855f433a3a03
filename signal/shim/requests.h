// What the shim does about the signals that stop or warn a job.

#ifndef RANKWATCH_SIGNAL_SHIM_REQUESTS_H_
#define RANKWATCH_SIGNAL_SHIM_REQUESTS_H_

#include <csignal>

namespace rankwatch::shim {

// Returns whether the program should see this signal. A scheduler signals the launcher and the
// ranks alike, in any order, and the launcher passes its copy on. A second SIGTERM would cut a
// rank's save short, so the agent's copy and an outsider's count as one. Async-signal-safe.
bool AdmitRequest(const siginfo_t& info, const ucontext_t& context);

// Never returns if this is the agent's request to hang. Async-signal-safe.
void HangIfInjected(const siginfo_t& info, const ucontext_t& context);

}  // namespace rankwatch::shim

#endif  // RANKWATCH_SIGNAL_SHIM_REQUESTS_H_

// What the shim does about fault signals. All but PrepareForFaults is async-signal-safe.

#ifndef RANKWATCH_SIGNAL_SHIM_FAULTS_H_
#define RANKWATCH_SIGNAL_SHIM_FAULTS_H_

#include <csignal>

namespace rankwatch::shim {

using Handler = void (*)(int, siginfo_t*, void*);

void PrepareForFaults();

// Calls a handler of the program's own, which may recover, raise the signal again, exit or crash.
void LetProgramHandleFault(Handler handler, siginfo_t& info, ucontext_t& context);

// Has the agent capture this process, which the fault is about to kill. Of several threads that
// fault at once, the first reports and the others wait here.
void ReportFatalFault(const siginfo_t& info, const ucontext_t& context);

// Call before the process ends in any other way. If another thread is reporting a fault, this
// waits for it: without us, the process would already have died of that.
void YieldToFatalFault();

// Call before the process exits. Reports the fault if the program's handler for one is giving up.
void BeforeExit(int status);

}  // namespace rankwatch::shim

#endif  // RANKWATCH_SIGNAL_SHIM_FAULTS_H_

// Turns the signals that stop a job into news for an ordinary thread. Signals that the program
// handles or ignores are left to it.

#ifndef RANKWATCH_RUNTIME_STOP_SIGNALS_H_
#define RANKWATCH_RUNTIME_STOP_SIGNALS_H_

namespace rankwatch {

// A signal is noted, and `wake_fd`, an eventfd, is written to. With `as_requests` it only makes
// StopWasRequested true. Returns whether the program has a handler of its own for SIGTERM.
bool CatchStopSignals(int wake_fd, bool as_requests);

// From now on, they act as they did before.
void ReleaseStopSignals();

bool StopWasRequested();
// Whether SIGUSR1 has come since the last call. As a request, it does not ask for a stop.
bool TakeWarning();

// The signal that should end this process once it has drained, or 0.
int FatalStopSignal();

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_STOP_SIGNALS_H_

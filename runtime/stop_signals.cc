#include "runtime/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

namespace rankwatch {
namespace {

constexpr int kSignals[] = {SIGTERM, SIGINT, SIGUSR1};

std::atomic<pid_t> owner = 0;
std::atomic<int> wake = -1;
std::atomic<bool> are_requests = false;
std::atomic<int> first_signal = 0;
std::atomic<bool> warned = false;

void Note(int signal) {
  const int saved_errno = errno;
  int none = 0;
  const uint64_t one = 1;
  if (getpid() != owner) {
    // A forked child has no thread to tell.
    std::signal(signal, SIG_DFL);
    raise(signal);
  } else if (signal == SIGUSR1 && are_requests) {
    warned = true;
  } else if (first_signal.compare_exchange_strong(none, signal)) {
    (void)!write(wake, &one, sizeof(one));
  }
  errno = saved_errno;
}

sighandler_t HandlerOf(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

}  // namespace

bool CatchStopSignals(int wake_fd, bool as_requests) {
  owner = getpid();
  wake = wake_fd;
  are_requests = as_requests;
  const bool program_handles = HandlerOf(SIGTERM) != SIG_DFL && HandlerOf(SIGTERM) != SIG_IGN;
  for (const int signal : kSignals) {
    if (HandlerOf(signal) == SIG_DFL) std::signal(signal, Note);
  }
  return program_handles;
}

void ReleaseStopSignals() {
  for (const int signal : kSignals) {
    if (HandlerOf(signal) == Note) std::signal(signal, SIG_DFL);
  }
}

bool StopWasRequested() { return are_requests && first_signal != 0; }

bool TakeWarning() { return warned.exchange(false); }

int FatalStopSignal() { return are_requests ? 0 : first_signal.load(); }

}  // namespace rankwatch

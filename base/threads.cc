#include "base/threads.h"

#include <pthread.h>

#include <csignal>
#include <future>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"

namespace rankwatch {

absl::Status StartDetachedThread(const char* name, std::function<void()> body) {
  sigset_t blocked;
  sigfillset(&blocked);
  // Blocking these would kill the process at a fault, with no handler run.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&blocked, fault);
  }
  sigset_t original;
  pthread_sigmask(SIG_SETMASK, &blocked, &original);
  absl::Status status;
  try {
    std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    }).detach();
  } catch (const std::system_error& error) {
    status = absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
  }
  pthread_sigmask(SIG_SETMASK, &original, nullptr);
  return status;
}

absl::Status RunWithDeadline(const char* name, Duration timeout, std::function<void()> work) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  absl::Status started = StartDetachedThread(name, [done, work = std::move(work)]() mutable {
    std::exchange(work, nullptr)();
    done->set_value();
  });
  if (!started.ok() || finished.wait_for(timeout) == std::future_status::ready) return started;
  return absl::DeadlineExceededError(absl::StrCat("not done after ", ToSeconds(timeout), " s"));
}

}  // namespace rankwatch

#include "runtime/process_exit.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <utility>

namespace rankwatch {
namespace {

std::atomic<pid_t> owner = 0;
std::atomic<bool> exiting = false;

struct ExitSentinel {
  ~ExitSentinel() { exiting = true; }
};

}  // namespace

void AtProcessExit(std::function<void(int)> hook) {
  owner = getpid();
  // exit destroys its thread's thread_locals first of all, even before the statics that are made
  // after this. Another thread's would be destroyed when that thread ends.
  if (syscall(SYS_gettid) == owner) thread_local const ExitSentinel sentinel;
  static const auto& kept = *new std::function<void(int)>(std::move(hook));
  on_exit(
      [](int status, void*) {
        exiting = true;
        if (getpid() == owner) kept(status);
      },
      nullptr);
}

bool IsExitingOrForked() { return exiting || getpid() != owner; }

}  // namespace rankwatch

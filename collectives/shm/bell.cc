#include "collectives/shm/bell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace rankwatch {

// std::atomic's own wait has no timeout, and does not work between processes.

void Bell::Wake() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Bell::Sleep(uint32_t rings) {
  const timespec timeout = {.tv_nsec = std::chrono::nanoseconds(Halt::kPollInterval).count()};
  syscall(SYS_futex, &rings_, FUTEX_WAIT, rings, &timeout, nullptr, 0);
}

}  // namespace rankwatch

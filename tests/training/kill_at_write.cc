// Preloaded, it counts the checkpoint thread's changes to the disk, and kills the process at number
// KILL_AT_WRITE: halfway through a write, or just before any other.

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

bool IsFatal() {
  static long left = std::strtol(std::getenv("KILL_AT_WRITE"), nullptr, 10);
  char name[16] = {};
  prctl(PR_GET_NAME, name);
  return std::string_view(name) == "rw-checkpoint" && left-- == 0;
}

template <typename... Arguments>
int Change(long call, Arguments... arguments) {
  if (IsFatal()) raise(SIGKILL);
  return static_cast<int>(syscall(call, arguments...));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
ssize_t write(int fd, const void* bytes, size_t size) {
  if (!IsFatal()) return syscall(SYS_write, fd, bytes, size);
  syscall(SYS_write, fd, bytes, size / 2);
  return raise(SIGKILL);
}

int fsync(int fd) { return Change(SYS_fsync, fd); }
int rename(const char* from, const char* to) noexcept { return Change(SYS_rename, from, to); }
int unlink(const char* path) noexcept { return Change(SYS_unlink, path); }
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

#include "base/spawn.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"

namespace rankwatch {
namespace {

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Shares the parent's memory: no allocation, no lock, no return.
[[noreturn, gnu::noinline]] void RunChild(const SpawnOptions& options, char* const* argv,
                                          char* const* envp, pid_t parent, int error_fd) {
  setsid();
  if (options.dies_with_caller) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  prctl(PR_SET_PTRACER, parent);
  if (options.stdin_fd >= 0) dup2(options.stdin_fd, STDIN_FILENO);
  if (options.stdout_fd >= 0) dup2(options.stdout_fd, STDOUT_FILENO);
  if (options.stderr_fd >= 0) dup2(options.stderr_fd, STDERR_FILENO);
  if (options.inherited_fd >= 0) fcntl(options.inherited_fd, F_SETFD, 0);
  if (options.open_file_limit) setrlimit(RLIMIT_NOFILE, &*options.open_file_limit);
  if (options.unblock_signals) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
  }
  execve(options.path.c_str(), argv, envp);
  const int error = errno;
  (void)!write(error_fd, &error, sizeof(error));
  _exit(1);
}

// vfork, because copying the page tables of a process that links gRPC would double a launch.
[[gnu::noinline]] pid_t Fork(const SpawnOptions& options, char* const* argv, char* const* envp,
                             int error_fd) {
  const pid_t parent = getpid();
  // posix_spawn cannot set the parent-death signal.
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) RunChild(options, argv, envp, parent, error_fd);
  return pid;
}

}  // namespace

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::string ValueOf(const Environment& environment, const std::string& name) {
  const auto entry = environment.find(name);
  return entry == environment.end() ? "" : entry->second;
}

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.push_back(absl::StrCat(name, "=", value));
  }
  RW_ASSIGN_OR_RETURN(const Pipe errors, MakePipe());
  const pid_t pid = Fork(options, NullTerminated(options.argv).data(),
                         NullTerminated(variables).data(), errors.write.get());
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start a process");

  int error = 0;
  if (read(errors.read.get(), &error, sizeof(error)) != sizeof(error)) return pid;
  waitpid(pid, nullptr, 0);
  const std::string message = absl::StrCat("cannot run ", options.path, ": ", std::strerror(error));
  return error == ENOENT ? absl::NotFoundError(message) : absl::PermissionDeniedError(message);
}

}  // namespace rankwatch

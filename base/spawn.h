#ifndef RANKWATCH_BASE_SPAWN_H_
#define RANKWATCH_BASE_SPAWN_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch {

using Environment = std::map<std::string, std::string>;

Environment CurrentEnvironment();

// The value of `name`; empty if it is unset.
std::string ValueOf(const Environment& environment, const std::string& name);

struct SpawnOptions {
  std::string path;
  std::vector<std::string> argv;
  Environment environment;
  // Descriptors above 2 that become the standard streams; -1 inherits ours.
  int stdin_fd = -1;
  int stdout_fd = -1;
  int stderr_fd = -1;
  // Stays open in the child, under the same number.
  int inherited_fd = -1;
  // False keeps the caller's signal mask.
  bool unblock_signals = true;
  std::optional<rlimit> open_file_limit;
  bool dies_with_caller = true;
};

// Starts a program in a session of its own and returns once it has been executed. The caller and
// its descendants may trace it under Yama. By default it is killed when the calling *thread* ends,
// so call this from one that lasts. NotFound means that there is no such program, and
// PermissionDenied that it cannot be executed.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_SPAWN_H_

// A rank's link to the launcher that started it.
//
//   absl::StatusOr<LauncherLink> link = LauncherLink::FromEnvironment();
//   ...
//   absl::StatusOr<std::string> bytes = link->ExchangeId("world", [] {
//     ncclUniqueId id;
//     ncclGetUniqueId(&id);
//     return std::string(id.internal, sizeof(id.internal));
//   });

#ifndef RANKWATCH_RUNTIME_LAUNCHER_LINK_H_
#define RANKWATCH_RUNTIME_LAUNCHER_LINK_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch {

struct ExchangeOptions {
  // The members' ranks in the job, in the communicator's order. Empty means all ranks.
  std::vector<int> members;
  // How long to wait for the other members: more than zero, and at most a day.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
};

// Thread-safe. Make one per process, and do not use it after fork.
class LauncherLink {
 public:
  // FailedPrecondition if this process was not started by `rankwatch run`.
  static absl::StatusOr<LauncherLink> FromEnvironment();

  LauncherLink(LauncherLink&&) noexcept;
  LauncherLink& operator=(LauncherLink&&) noexcept;
  ~LauncherLink();

  int rank() const;
  int world_size() const;
  // 0, and one more after each restart.
  int attempt() const;

  // Agrees with the other members on the unique id of the communicator called `name`. The first
  // member alone calls `create`. Blocks until all members have asked, and returns the same bytes to
  // each. Asking again under a name gives a new id, since an NCCL id works only once; a name
  // always stands for the same members.
  //
  // Errors name the ranks at fault; proto/services.proto lists their codes.
  absl::StatusOr<std::string> ExchangeId(const std::string& name,
                                         const std::function<absl::StatusOr<std::string>()>& create,
                                         const ExchangeOptions& options = {});

 private:
  struct State;
  explicit LauncherLink(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_LAUNCHER_LINK_H_

// A rank's link to the launcher that started it. runtime/job.h is built on it; use it directly to
// get ids for communicators that you manage yourself.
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

namespace proto {
class RankUpdate;
}  // namespace proto

struct ExchangeOptions {
  // The members' ranks in the job, in the communicator's order. Empty means all ranks.
  std::vector<int> members;
  // How long to wait for the other members: more than zero, and at most a day.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  // If set, it is called every few milliseconds, and true ends the wait with Cancelled.
  std::function<bool()> give_up;
};

// One of the whole numbers that the launcher gives each rank, such as RANK.
absl::StatusOr<int> ReadLauncherVariable(const char* variable);

// Thread-safe. Make one per process, and do not use it after fork.
class LauncherLink {
 public:
  static constexpr char kTargetVariable[] = "RANKWATCH_COORDINATOR";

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

  // The same, but each member gives an id, of up to 64 KiB, and gets those of all.
  absl::StatusOr<std::vector<std::string>> GatherIds(const std::string& name,
                                                     const std::string& own,
                                                     const ExchangeOptions& options = {});

  // The rest is for the runtime's supervisor; see proto/runtime.proto.

  // `on_abort` is called once, on another thread, with the cause or with why the launcher is out of
  // reach. Call this once, and then never destroy the link.
  void WatchForAbort(std::function<void(const absl::StatusOr<std::string>&)> on_abort);
  // Returns whether the abort is on its way.
  absl::StatusOr<bool> SendUpdate(proto::RankUpdate update);

 private:
  struct State;
  explicit LauncherLink(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_LAUNCHER_LINK_H_

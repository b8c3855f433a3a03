// What a rank learns from its environment.

#ifndef RANKWATCH_RUNTIME_PLACEMENT_H_
#define RANKWATCH_RUNTIME_PLACEMENT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "runtime/launcher_link.h"

namespace rankwatch {

struct Placement {
  bool launched = false;
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  int node = 0;
  int attempt = 0;
  int ranks_on_machine = 1;            // More than local_size if nodes are emulated.
  std::shared_ptr<LauncherLink> link;  // Null outside the launcher.
};

// Leaves `link` null.
absl::StatusOr<Placement> ReadPlacement();
absl::Status ConnectToLauncher(Placement& placement);

// RANKWATCH_TIMEOUT, or else `wanted`.
absl::StatusOr<Duration> ChooseTimeout(Duration wanted);

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_PLACEMENT_H_

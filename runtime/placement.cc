#include "runtime/placement.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace rankwatch {

absl::StatusOr<Placement> ReadPlacement() {
  Placement placement = {.launched = std::getenv(LauncherLink::kTargetVariable) != nullptr};
  if (!placement.launched) {
    // Each rank would believe itself alone, and train a model of its own.
    for (const char* variable :
         {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
      if (ReadLauncherVariable(variable).value_or(1) > 1) {
        return absl::FailedPreconditionError(absl::StrCat(
            variable,
            " says that there are other ranks, but only `rankwatch run` can connect them"));
      }
    }
    return placement;
  }
  RW_ASSIGN_OR_RETURN(placement.rank, ReadLauncherVariable("RANK"));
  RW_ASSIGN_OR_RETURN(placement.world_size, ReadLauncherVariable("WORLD_SIZE"));
  RW_ASSIGN_OR_RETURN(placement.local_rank, ReadLauncherVariable("LOCAL_RANK"));
  RW_ASSIGN_OR_RETURN(placement.local_size, ReadLauncherVariable("LOCAL_WORLD_SIZE"));
  RW_ASSIGN_OR_RETURN(placement.node, ReadLauncherVariable("GROUP_RANK"));
  RW_ASSIGN_OR_RETURN(placement.attempt, ReadLauncherVariable("TORCHELASTIC_RESTART_COUNT"));
  if (placement.rank >= placement.world_size) {
    return absl::FailedPreconditionError(
        "RANK is not below WORLD_SIZE: leave both as the launcher set them");
  }
  const bool is_emulated = std::getenv("RANKWATCH_EMULATED_HOST") != nullptr;
  placement.ranks_on_machine = is_emulated ? placement.world_size : placement.local_size;
  return placement;
}

absl::Status ConnectToLauncher(Placement& placement) {
  if (!placement.launched) return absl::OkStatus();
  RW_ASSIGN_OR_RETURN(LauncherLink link, LauncherLink::FromEnvironment());
  placement.link = std::make_shared<LauncherLink>(std::move(link));
  return absl::OkStatus();
}

absl::StatusOr<Duration> ChooseTimeout(Duration wanted) {
  double seconds = ToSeconds(wanted);
  const char* text = std::getenv("RANKWATCH_TIMEOUT");
  const bool is_set = text != nullptr && *text != '\0';
  if ((is_set && !absl::SimpleAtod(text, &seconds)) ||
      !(seconds >= 0.001 && seconds <= ToSeconds(24h))) {
    return absl::InvalidArgumentError(
        absl::StrCat(is_set ? "RANKWATCH_TIMEOUT" : "the job's timeout",
                     " must be from 0.001 to 86400 seconds"));
  }
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace rankwatch

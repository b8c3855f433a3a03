#ifndef RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_CONTENTS_H_
#define RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_CONTENTS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "launcher/commands/bundle_file.h"

namespace rankwatch {

struct GatheredRun {
  std::filesystem::path folder;
  Bundle bundle;
};

// Gathers the run whose report `rankwatch report PATH` would print, or else the latest: its
// reports, events and record, and the ends of its logs, the culprits' first. Secrets are removed.
absl::StatusOr<GatheredRun> GatherRun(const std::filesystem::path& path);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_CONTENTS_H_

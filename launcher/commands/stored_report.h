// Reads a report that was stored earlier, perhaps on another machine.

#ifndef RANKWATCH_LAUNCHER_COMMANDS_STORED_REPORT_H_
#define RANKWATCH_LAUNCHER_COMMANDS_STORED_REPORT_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"

namespace rankwatch {

// `file` is a report.json or a bundle.
absl::StatusOr<proto::Report> LoadReport(const std::filesystem::path& file);

// Adds names and lines to the frames that lack them, from the debug files in `folders`. A file is
// used only if it has the module's build id.
absl::Status NameFrames(const std::vector<std::string>& folders, proto::Report& report);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COMMANDS_STORED_REPORT_H_

#ifndef RANKWATCH_LAUNCHER_CLI_REPORT_COMMAND_H_
#define RANKWATCH_LAUNCHER_CLI_REPORT_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch {

// What `rankwatch report WORDS...` prints. InvalidArgument means wrong usage.
absl::StatusOr<std::string> RunReportCommand(const std::vector<std::string>& words, bool colour);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLI_REPORT_COMMAND_H_

// The failures of the runs in a log folder. Blocks on the file system.

#ifndef RANKWATCH_LAUNCHER_OUTPUT_HISTORY_H_
#define RANKWATCH_LAUNCHER_OUTPUT_HISTORY_H_

#include <filesystem>
#include <string>
#include <vector>

namespace rankwatch {

struct PastFailure {
  std::string attempt;  // "RUN/attempt_N"
  std::filesystem::file_time_type time;
  std::string kind;
  std::string signature;  // Empty if the report is too old to have one.
  std::string summary;
};

// Those of the newest `max_runs` runs, the newest first. It reads only the start of each report.
std::vector<PastFailure> ListPastFailures(const std::filesystem::path& log_dir, size_t max_runs);

// The folders of the runs, the newest first.
std::vector<std::filesystem::path> ListRuns(const std::filesystem::path& log_dir);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_OUTPUT_HISTORY_H_

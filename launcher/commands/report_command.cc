#include "launcher/commands/report_command.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "launcher/output/console.h"
#include "launcher/output/run_folder.h"
#include "report/full_report.h"
#include "report/json_report.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxReportBytes = size_t{1} << 30;

constexpr char kHelp[] = R"(Usage: rankwatch report [DIR] [--format text|json]

Prints the newest failure report under DIR, which is a log folder (default rankwatch-logs), a run's
or an attempt's folder, or a report.json.

Examples:
  rankwatch report
  rankwatch report rankwatch-logs/latest/attempt_0 --format json
)";

absl::StatusOr<proto::Report> LoadNewestReport(const std::string& folder) {
  RW_ASSIGN_OR_RETURN(const std::filesystem::path path, FindNewestReport(folder));
  const absl::StatusOr<std::string> json = ReadFile(path, kMaxReportBytes);
  if (!json.ok()) return absl::DataLossError(json.status().message());
  absl::StatusOr<proto::Report> report = ParseJsonReport(*json);
  if (report.ok()) return report;
  return absl::DataLossError(
      absl::StrCat("cannot read ", path.string(), ": ", report.status().message()));
}

absl::Status Run(const Words& words) {
  std::string folder = kDefaultLogDir;
  std::string format = "text";
  RW_RETURN_IF_ERROR(ParseWords(
      words,
      {{"DIR", &folder}, {.name = "--format", .text = &format, .choices = {"text", "json"}}}));
  RW_ASSIGN_OR_RETURN(const proto::Report report, LoadNewestReport(folder));
  if (format == "text") return Print(RenderFullReport(report, WantsColour(STDOUT_FILENO)));
  RW_ASSIGN_OR_RETURN(const std::string json, RenderJson(report));
  return Print(json);
}

}  // namespace

const Command kReportCommand = {"report", "Print the newest failure report", kHelp, Run};

}  // namespace rankwatch

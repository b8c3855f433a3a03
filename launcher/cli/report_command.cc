#include "launcher/cli/report_command.h"

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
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

}  // namespace

absl::StatusOr<std::string> RunReportCommand(const std::vector<std::string>& words, bool colour) {
  std::string folder = kDefaultLogDir;
  std::string format = "text";
  CLI::App parser;
  parser.add_option("DIR", folder);
  parser.add_option("--format", format)->check(CLI::IsMember({"text", "json"}));
  try {
    parser.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return kHelp;
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }
  RW_ASSIGN_OR_RETURN(const proto::Report report, LoadNewestReport(folder));
  return format == "json" ? RenderJsonReport(report) : RenderFullReport(report, colour);
}

}  // namespace rankwatch

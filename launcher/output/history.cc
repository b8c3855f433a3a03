#include "launcher/output/history.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <ranges>
#include <tuple>

#include "report/json_report.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> NewestFirst(const fs::path& folder, const fs::path& telling_file) {
  std::vector<std::pair<fs::file_time_type, fs::path>> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code missing;
    const fs::file_time_type time = fs::last_write_time(entry->path() / telling_file, missing);
    if (!missing && !entry->is_symlink(missing)) found.emplace_back(time, entry->path());
  }
  std::ranges::sort(found, std::greater());
  const auto paths = found | std::views::values;
  return {paths.begin(), paths.end()};
}

// The verdict comes first, and a report of many ranks has many megabytes after it.
std::optional<proto::Verdict> ReadVerdict(const fs::path& report) {
  std::string head(1 << 20, '\0');
  head.resize(std::ifstream(report).read(head.data(), std::ssize(head)).gcount());
  if (const size_t end = head.find(",\n \"job\": {"); end != std::string::npos)
    head.replace(end, std::string::npos, "}");
  const absl::StatusOr<proto::Report> parsed = ParseJsonReport(head);
  return parsed.ok() ? std::optional(parsed->verdict()) : std::nullopt;
}

}  // namespace

std::vector<fs::path> ListRuns(const fs::path& log_dir) { return NewestFirst(log_dir, "."); }

std::vector<PastFailure> ListPastFailures(const fs::path& log_dir, size_t max_runs) {
  std::vector<PastFailure> failures;
  for (const fs::path& run : ListRuns(log_dir) | std::views::take(max_runs)) {
    for (const fs::path& attempt : NewestFirst(run, "report.json")) {
      const std::optional<proto::Verdict> verdict = ReadVerdict(attempt / "report.json");
      if (!verdict) continue;
      std::error_code ignored;
      failures.push_back({.attempt = run.filename() / attempt.filename(),
                          .time = fs::last_write_time(attempt / "report.json", ignored),
                          .kind = proto::Verdict::Kind_Name(verdict->kind()),
                          .signature = verdict->signature(),
                          .summary = verdict->summary()});
    }
  }
  std::ranges::stable_sort(failures, std::greater(), &PastFailure::time);
  return failures;
}

}  // namespace rankwatch

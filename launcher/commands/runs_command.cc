#include "launcher/commands/runs_command.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "launcher/output/history.h"
#include "launcher/output/run_folder.h"

namespace rankwatch {
namespace {

constexpr char kHelp[] = R"(Usage: rankwatch runs [DIR] [--signature SIGNATURE]

Lists the failures of the runs in the log folder DIR (default rankwatch-logs) by signature, the most
recent first. Equal signatures mean the same failure in the same place. With --signature, or the
start of one, it lists every attempt that had it.
)";

std::string Describe(const PastFailure& failure) {
  const absl::Time time =
      absl::FromChrono(std::chrono::time_point_cast<std::chrono::system_clock::duration>(
          std::chrono::file_clock::to_sys(failure.time)));
  return absl::StrCat("  ", absl::FormatTime("%Y-%m-%d %H:%M:%S", time, absl::LocalTimeZone()),
                      "  ", ToPrintable(failure.attempt), "\n");
}

absl::Status Run(const Words& words) {
  constexpr size_t kAttemptsShown = 5;
  std::string folder = kDefaultLogDir;
  std::string wanted;
  RW_RETURN_IF_ERROR(ParseWords(words, {{"DIR", &folder}, {"--signature", &wanted}}));
  if (ListRuns(folder).empty())
    return absl::NotFoundError("there is no run under " + folder + "; give the job's --log-dir");
  std::vector<std::string> order;
  std::map<std::string, std::vector<PastFailure>> by_signature;
  for (PastFailure& failure : ListPastFailures(folder, PTRDIFF_MAX)) {
    if (failure.kind == "STOPPED" || !failure.signature.starts_with(wanted)) continue;
    const std::string key = failure.signature.empty() ? "no signature" : failure.signature;
    if (!by_signature.contains(key)) order.push_back(key);
    by_signature[key].push_back(std::move(failure));
  }
  std::string text = order.empty() ? "no run has had such a failure\n" : "";
  for (const std::string& signature : order) {
    const std::vector<PastFailure>& failures = by_signature[signature];
    const size_t shown =
        wanted.empty() ? std::min(kAttemptsShown, failures.size()) : failures.size();
    absl::StrAppend(&text, text.empty() ? "" : "\n", ToPrintable(signature), "  ", failures.size(),
                    " × ", failures[0].kind, "  ", ToPrintable(failures[0].summary), "\n");
    for (const PastFailure& failure : failures | std::views::take(shown)) text += Describe(failure);
    if (shown < failures.size())
      absl::StrAppend(&text, "  and ", failures.size() - shown, " more\n");
  }
  return Print(text);
}

}  // namespace

const Command kRunsCommand = {"runs", "List past failures by signature", kHelp, Run};

}  // namespace rankwatch

#include "report/render/short_report.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "re2/re2.h"
#include "report/lookup.h"
#include "report/render/bystanders.h"
#include "report/stacks/stack_text.h"
#include "report/verdict/verdict_text.h"
#include "report/verdict/wait_detection.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxLines = 40;
constexpr size_t kStackLines = 18;
constexpr size_t kMessageLines = 4;
constexpr size_t kRemedyLines = 2;
constexpr size_t kExitStackLines = 4;
constexpr int kBystanderLines = 5;
constexpr int kAdviceLines = 3;
constexpr int kOutputLines = 12;
constexpr int kEvidenceLines = 8;
constexpr size_t kGapLines = 3;
constexpr size_t kWidestLine = 240;

using Lines = std::vector<std::string>;

Lines LastOutput(const proto::Rank& rank) {
  Lines lines;
  const auto add = [&](const auto& tail, std::string_view stream, int count) {
    if (tail.empty()) return;
    lines.push_back(absl::StrCat("last output of rank ", rank.rank(), " on ", stream, ":"));
    for (const std::string& line : tail | std::views::drop(std::max(tail.size() - count, 0))) {
      lines.push_back("| " + line);
    }
  };
  const int from_stderr = std::min(rank.stderr_tail_size(), kOutputLines - 2);
  add(rank.stdout_tail(), "stdout", std::min(kOutputLines - from_stderr, kOutputLines / 2));
  add(rank.stderr_tail(), "stderr", from_stderr);
  return lines;
}

std::string HowTheRanksStopped(const proto::Report& report) {
  std::map<std::string, std::vector<int>> by_ending;
  for (const proto::Rank* rank : AllRanks(report)) {
    by_ending[DescribeEnding(*rank)].push_back(rank->rank());
  }
  std::string text;
  for (const auto& [ending, ranks] : by_ending) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", FormatRanks(ranks), " ", ending);
  }
  return text;
}

Lines Gaps(const proto::Report& report, const proto::Process* crash) {
  Lines lines;
  if (crash != nullptr) lines.assign(crash->gaps().begin(), crash->gaps().end());
  for (const proto::Node& node : report.nodes()) {
    lines.insert(lines.end(), node.gaps().begin(), node.gaps().end());
  }
  if (crash != nullptr && !crash->threads().empty() && !crash->threads(0).frames().empty()) {
    const proto::Frame& top = crash->threads(0).frames(0);
    const proto::Module* module = ModuleOf(*crash, top);
    if (module != nullptr && top.symbols().empty() && !module->gap().empty() &&
        !crash->fault().signal().has_sender()) {
      lines.push_back(absl::StrCat("no names for ", BaseName(module->path()), ": ", module->gap()));
    }
  }
  if (lines.size() > kGapLines) lines.resize(kGapLines);
  return lines;
}

// A line that is too wide is split into its sentences.
Lines SplitMessage(std::string_view message) {
  Lines pieces;
  for (const std::string_view line : absl::StrSplit(message, '\n', absl::SkipWhitespace())) {
    if (line.starts_with("frame #")) continue;
    const size_t first = pieces.size();
    for (const std::string_view part :
         absl::StrSplit(line, line.size() > kWidestLine ? ". " : "\n")) {
      if (pieces.size() > first) pieces.back() += '.';
      pieces.emplace_back(part);
    }
  }
  return pieces;
}

// What the summary had no room for: what suggests a remedy, and the end, since a quoted traceback
// ends in its cause.
Lines RestOfMessage(const proto::Exception& exception, const std::string& summary) {
  static const LazyRE2 kRemedy = {
      R"((?i)\b(you (can|may|must|should|need)|try|consider|please (check|ensure|set|use)|make sure|to fix|instead)\b)"};
  Lines pieces = SplitMessage(exception.message());
  std::erase_if(pieces,
                [&](const std::string& piece) { return absl::StrContains(summary, piece); });
  Lines lines;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const bool is_at_end = pieces.size() - i <= kMessageLines - lines.size();
    if (is_at_end || (lines.size() < kRemedyLines && RE2::PartialMatch(pieces[i], *kRemedy)))
      lines.push_back("| " + pieces[i]);
  }
  return lines;
}

// The culprit's stack or, without one, its last output.
Lines StackOrLastOutput(const proto::Report& report, size_t max_lines) {
  const proto::Process* crash = CrashedProcess(report);
  if (crash != nullptr && !crash->threads().empty())
    return BriefStack(*crash, crash->threads(0), max_lines);
  const proto::Rank* culprit = FirstCulprit(report);
  if (report.verdict().has_stack()) {
    const bool is_exit = culprit != nullptr && report.verdict().rule() == "exit";
    Lines lines = BriefStack({}, report.verdict().stack(), is_exit ? kExitStackLines : max_lines);
    if (is_exit) std::ranges::move(LastOutput(*culprit), std::back_inserter(lines));
    return lines;
  }
  if (culprit == nullptr) return {};
  if (culprit->has_exception()) {
    const Lines message = RestOfMessage(culprit->exception(), report.verdict().summary());
    Lines lines = BriefStack({}, culprit->exception().stack(), max_lines - message.size());
    lines.insert(lines.begin(), message.begin(), message.end());
    return lines;
  }
  const proto::Verdict::Kind kind = report.verdict().kind();
  const SharedStacks stacks(report);
  const proto::Thread* main = MainThread(stacks.Of(*culprit));
  const bool place_matters =
      kind == proto::Verdict::HANG || (kind == proto::Verdict::MISMATCH && !report.has_mismatch());
  return main != nullptr && place_matters ? BriefStack(stacks.Of(*culprit), *main, max_lines)
                                          : LastOutput(*culprit);
}

std::string DescribeSignature(const proto::Report& report) {
  std::string text = "signature " + report.verdict().signature();
  const int count = report.same_failures_size();
  if (count > 0) absl::StrAppend(&text, ": the same failure as in ", report.same_failures(0));
  if (count > 1) absl::StrAppend(&text, " and ", count - 1, " more");
  return text;
}

void AppendParagraph(const Lines& lines, std::string& text) {
  if (lines.empty()) return;
  text += '\n';
  for (const std::string& line : lines) {
    absl::StrAppend(&text, "  ", Ellipsize(ToPrintable(line), kWidestLine), "\n");
  }
}

// It often tells what the rank was at, and on the console it is lost among the other ranks' lines.
Lines LastStdout(const proto::Report& report) {
  const proto::Rank* culprit = FirstCulprit(report);
  if (culprit == nullptr || culprit->stdout_tail().empty() || report.verdict().rule() == "exit" ||
      StackOrLastOutput(report, kStackLines) == LastOutput(*culprit)) {
    return {};
  }
  const std::string& line = *culprit->stdout_tail().rbegin();
  if (absl::c_linear_search(report.verdict().evidence(), QuoteLastLine(*culprit, line))) return {};
  return {absl::StrCat("last stdout of rank ", culprit->rank(), ": ", line)};
}

}  // namespace

std::string RenderShortReport(const proto::Report& report, const ShortReportOptions& options) {
  const proto::Verdict& verdict = report.verdict();
  const bool stopped = verdict.kind() == proto::Verdict::STOPPED;
  std::string text = "rankwatch: " + ToPrintable(verdict.summary());
  if (options.colour) text = absl::StrCat(stopped ? "\x1b[1m" : "\x1b[1;31m", text, "\x1b[0m");
  text += '\n';

  Lines closing;
  const auto add = [&](const auto& lines) {
    for (const std::string& line : lines) closing.push_back(line);
  };
  if (stopped) closing.push_back(HowTheRanksStopped(report));
  add(verdict.evidence() | std::views::take(kEvidenceLines));
  add(LastStdout(report));
  add(DescribeBystanders(report) | std::views::take(kBystanderLines));
  add(Gaps(report, CrashedProcess(report)));
  for (const std::string& advice : verdict.advice() | std::views::take(kAdviceLines))
    closing.push_back("next: " + advice);
  if (!stopped && !verdict.signature().empty()) closing.push_back(DescribeSignature(report));
  // The summary, the path and two blank lines take the rest.
  AppendParagraph(StackOrLastOutput(report, std::min(kStackLines, kMaxLines - 4 - closing.size())),
                  text);
  AppendParagraph(closing, text);
  if (!options.full_report_path.empty()) {
    absl::StrAppend(&text, closing.empty() ? "\n" : "",
                    "  full report: ", ToPrintable(options.full_report_path), "\n");
  }
  return text;
}

}  // namespace rankwatch

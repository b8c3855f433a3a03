#include "report/json_report.h"

#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "google/protobuf/json/json.h"
#include "report/stack_text.h"

namespace rankwatch {
namespace {

void ShareStacks(proto::Node& node, std::unordered_map<uint64_t, int>& first_with_stack) {
  for (proto::Rank& rank : *node.mutable_ranks()) {
    const proto::Process& process = rank.process();
    if (process.has_fault() || process.threads().empty() ||
        process.threads(0).tid() != process.pid())
      continue;
    const auto [first, is_new] =
        first_with_stack.try_emplace(HashStack(process, process.threads(0)), rank.rank());
    if (is_new || process.threads_size() > 1) continue;
    proto::Process brief;
    brief.set_pid(process.pid());
    brief.set_name(process.name());
    brief.set_resident_memory(process.resident_memory());
    brief.set_same_stack_as_rank(first->second);
    rank.mutable_process()->Swap(&brief);
  }
}

absl::Status RestoreSharedStacks(proto::Report& report) {
  constexpr size_t kMaxRestoredBytes = size_t{1} << 30;
  size_t restored_bytes = 0;
  std::unordered_map<int, const proto::Process*> with_stack;
  for (proto::Node& node : *report.mutable_nodes()) {
    for (proto::Rank& rank : *node.mutable_ranks()) {
      if (!rank.process().threads().empty()) with_stack[rank.rank()] = &rank.process();
      if (!rank.process().has_same_stack_as_rank() || !rank.process().threads().empty()) continue;
      proto::Process& process = *rank.mutable_process();
      const auto first = with_stack.find(process.same_stack_as_rank());
      if (first == with_stack.end())
        return absl::InvalidArgumentError(
            absl::StrCat("it is damaged: rank ", rank.rank(), " refers to no stack"));
      process.clear_same_stack_as_rank();
      *process.mutable_modules() = first->second->modules();
      (*process.add_threads() = first->second->threads(0)).set_tid(process.pid());
      if ((restored_bytes += process.SpaceUsedLong()) > kMaxRestoredBytes) {
        return absl::InvalidArgumentError("its stacks take more than the limit of 1 GiB");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> RenderJson(const google::protobuf::Message& message) {
  std::string json;
  RW_RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(message, &json,
                                                  {.add_whitespace = true,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true}));
  return json;
}

absl::StatusOr<std::string> RenderJsonReport(const proto::Report& report) {
  if (report.job().world_size() <= kLargeJobRanks) return RenderJson(report);
  // A node at a time, so that there is never a second copy of all the stacks.
  proto::Report brief;
  brief.set_format_version(report.format_version());
  *brief.mutable_verdict() = report.verdict();
  *brief.mutable_job() = report.job();
  if (report.has_mismatch()) *brief.mutable_mismatch() = report.mismatch();
  if (report.has_stall()) *brief.mutable_stall() = report.stall();
  if (report.has_silence()) *brief.mutable_silence() = report.silence();
  *brief.mutable_stragglers() = report.stragglers();
  *brief.mutable_same_failures() = report.same_failures();
  std::unordered_map<uint64_t, int> first_with_stack;
  for (const proto::Node& node : report.nodes())
    ShareStacks(*brief.add_nodes() = node, first_with_stack);
  return RenderJson(brief);
}

absl::Status ParseJson(std::string_view json, google::protobuf::Message& message) {
  return google::protobuf::json::JsonStringToMessage(absl::StripPrefix(json, "\xEF\xBB\xBF"),
                                                     &message, {.ignore_unknown_fields = true});
}

absl::Status CheckFormatVersion(int version, int newest_known) {
  if (version <= newest_known) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("it has format version ", version,
                                                    " and this rankwatch reads up to ",
                                                    newest_known, "; upgrade rankwatch"));
}

absl::StatusOr<proto::Report> ParseJsonReport(std::string_view json) {
  if (json.starts_with("\xFF\xFE") || json.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError("it is UTF-16; save it as UTF-8");
  }
  proto::Report report;
  const absl::Status parsed = ParseJson(json, report);
  RW_RETURN_IF_ERROR(CheckFormatVersion(report.format_version(), kReportFormatVersion));
  if (!parsed.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is damaged or not a rankwatch report (", parsed.message(), ")"));
  }
  if (report.format_version() < 1 || !report.has_verdict()) {
    return absl::InvalidArgumentError(
        "it is not a rankwatch report: it lacks format_version or verdict");
  }
  RW_RETURN_IF_ERROR(RestoreSharedStacks(report));
  return report;
}

}  // namespace rankwatch

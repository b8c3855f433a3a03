#include "launcher/coordinator/evidence_merger.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "report/stacks/apply_symbols.h"
#include "report/verdict/repeated_ranks.h"

namespace rankwatch {
namespace {

// The quickest of these shows the offset best, and older ones would hide a clock's drift.
constexpr size_t kDelaysKept = 8;

// Every field whose name ends in at_ms. Stacks have none, and are most of the evidence.
void ShiftTimes(int64_t offset_ms, google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    if (field->is_repeated() || field->has_presence()) {
      if (field->is_map() || field->message_type() == proto::Thread::descriptor() ||
          (!field->is_repeated() && !reflection.HasField(message, field))) {
        continue;
      }
    }
    if (field->name().ends_with("at_ms") && field->is_repeated()) {
      for (int j = 0; j < reflection.FieldSize(message, field); ++j) {
        reflection.SetRepeatedInt64(&message, field, j,
                                    reflection.GetRepeatedInt64(message, field, j) + offset_ms);
      }
    } else if (field->name().ends_with("at_ms")) {
      reflection.SetInt64(&message, field, reflection.GetInt64(message, field) + offset_ms);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      ShiftTimes(offset_ms, *reflection.MutableMessage(&message, field));
    } else if (field->message_type() != nullptr) {
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        ShiftTimes(offset_ms, *reflection.MutableRepeatedMessage(&message, field, j));
    }
  }
}

}  // namespace

EvidenceMerger::EvidenceMerger(proto::Report blank, int node_count) : report_(std::move(blank)) {
  for (int i = 0; i < node_count; ++i) report_.add_nodes();
}

void EvidenceMerger::NoteClock(int position, int64_t sent_ms, int64_t received_ms) {
  constexpr int64_t kLongerThanAnyJobMs = int64_t{1} << 40;
  if (report_.nodes_size() == 1 || sent_ms < 0 || sent_ms > kLongerThanAnyJobMs) return;
  std::deque<int64_t>& delays = delays_ms_[position];
  delays.push_back(received_ms - sent_ms);
  if (delays.size() > kDelaysKept) delays.pop_front();
}

void EvidenceMerger::AddEnding(int position, proto::Ended ended) {
  if (!ended_.insert(position).second) return;
  proto::Node& node = *report_.mutable_nodes(position);
  node.Swap(ended.mutable_evidence());
  if (IsLargeJob(report_.job().world_size())) sharer_.Share(node);
  if (const auto delays = delays_ms_.extract(position); delays && !node.lost()) {
    node.set_clock_offset_ms(std::ranges::min(delays.mapped()));
    ShiftTimes(node.clock_offset_ms(), node);
  }
  if (all_ended()) {
    DropRepeatedRanks(report_);
    ResolveSharedStacks(report_).IgnoreError();  // A stack that cannot be found is merely missing.
  }
  if (ended.has_explanation()) {
    without_names_.insert(position);
    without_symbols_.insert(position);
  }
  ApplyWaitingSymbols(position);
}

void EvidenceMerger::AddSymbols(int position, proto::Explanation explanation) {
  early_symbols_.emplace(position, std::move(explanation));
  ApplyWaitingSymbols(position);
}

void EvidenceMerger::AddFunctionNames(int position, const proto::Explanation& names) {
  if (without_names_.erase(position) > 0)
    ApplySymbols(names.symbols(), *report_.mutable_nodes(position));
}

void EvidenceMerger::ApplyWaitingSymbols(int position) {
  if (!without_symbols_.contains(position)) return;
  if (const auto explanation = early_symbols_.extract(position)) {
    AddSymbolsTo(explanation.mapped(), *report_.mutable_nodes(position));
    without_names_.erase(position);
    without_symbols_.erase(position);
  }
}

void AddSymbolsTo(const proto::Explanation& explanation, proto::Node& node) {
  ApplySymbols(explanation.symbols(), node);
  node.mutable_host()->MergeFrom(explanation.host());
  node.mutable_gaps()->MergeFrom(explanation.gaps());
}

proto::Node MakeLostNode(const std::string& host_name, int first_rank, int ranks,
                         const std::string& why) {
  proto::Node node;
  node.set_lost(true);
  node.set_lost_because(why);
  node.mutable_host()->set_name(host_name);
  for (int local = 0; local < ranks; ++local) {
    proto::Rank& rank = *node.add_ranks();
    rank.set_rank(first_rank + local);
    rank.set_local_rank(local);
  }
  return node;
}

}  // namespace rankwatch

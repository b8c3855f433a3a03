#include "launcher/coordinator/call_audit.h"

#include <algorithm>
#include <vector>

namespace rankwatch {
namespace {

// A rank that is further ahead of another than this goes unchecked.
constexpr uint64_t kMaxCallsKept = 1 << 20;

}  // namespace

void CallAudit::Add(int rank, const proto::CallLog& log) {
  if (mismatch_ && log.channel() != mismatch_channel_) return;
  std::vector<std::shared_ptr<const std::string>> distinct;
  for (const std::string& call : log.distinct_calls()) {
    distinct.push_back(std::make_shared<const std::string>(call));
  }
  Channel& channel = channels_[log.channel()];
  uint64_t sequence = log.first_sequence() - 1;
  for (const uint32_t index : log.calls()) {
    if (index >= distinct.size()) return;
    const std::string& call = *distinct[index];
    const uint64_t position = ++sequence - channel.first_sequence;
    if (mismatch_ && sequence == mismatch_->sequence()) return AddToMismatch(rank, call);
    if (mismatch_ || position >= kMaxCallsKept) continue;

    if (position >= channel.calls.size()) channel.calls.resize(position + 1);
    Expected& expected = channel.calls[position];
    if (expected.call == nullptr) expected.call = distinct[index];
    if (*expected.call != call) {
      mismatch_channel_ = log.channel();
      mismatch_.emplace().set_communicator(log.communicator());
      mismatch_->set_sequence(sequence);
      for (const auto& [other, up_to] : channel.reported_up_to) {
        if (up_to >= sequence) AddToMismatch(other, *expected.call);
      }
      return AddToMismatch(rank, call);
    }
    // Whatever came before a call that all have reported is done with too.
    if (++expected.reports >= log.rank_count()) {
      channel.calls.erase(channel.calls.begin(), channel.calls.begin() + position + 1);
      channel.first_sequence = sequence + 1;
    }
  }
  channel.reported_up_to[rank] = sequence;
}

void CallAudit::AddToMismatch(int rank, const std::string& call) {
  auto& sides = *mismatch_->mutable_sides();
  const auto found = std::ranges::find(sides, call, &proto::Mismatch::Side::call);
  proto::Mismatch::Side& side = found == sides.end() ? *sides.Add() : *found;
  side.set_call(call);
  side.add_ranks(rank);
}

}  // namespace rankwatch

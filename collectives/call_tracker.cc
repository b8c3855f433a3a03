#include "collectives/call_tracker.h"

#include <utility>

namespace rankwatch {
namespace {

// A long queue must not crowd other communicators, or the finished calls, out of the journal.
constexpr size_t kPendingCallsRecorded = 6;

}  // namespace

uint64_t CallTracker::Issue(const Call& call) {
  const std::lock_guard lock(mutex_);
  const uint64_t ticket = counts_.collectives + transfers_;
  Entry entry = {{ticket, call.is_point_to_point() ? ++transfers_ : ++counts_.collectives, call,
                  call.sends() ? ++counts_.sends[call.root] : 0,
                  call.receives() ? ++counts_.receives[call.source] : 0},
                 nullptr};
  if (pending_.size() < kPendingCallsRecorded && !aborted_) {
    entry.record = journal_->Add(name_, entry.pending.sequence, call,
                                 pending_.empty() ? CallState::kRunning : CallState::kQueued);
  }
  pending_.push_back(entry);
  if (keep_history_) history_.push_back(call);
  return ticket;
}

void CallTracker::FinishOldest() {
  const std::lock_guard lock(mutex_);
  if (aborted_) return;
  Journal::SetState(pending_.front().record, CallState::kDone);
  pending_.pop_front();
  finished_.store(finished() + 1, std::memory_order_release);
  if (pending_.empty()) return;
  Entry& next = pending_.front();
  if (next.record == nullptr) {
    next.record =
        journal_->Add(name_, next.pending.sequence, next.pending.call, CallState::kRunning);
  } else {
    Journal::SetState(next.record, CallState::kRunning);
  }
}

void CallTracker::Abort() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(aborted_, true)) return;
  for (const Entry& entry : pending_) Journal::SetState(entry.record, CallState::kAborted);
}

std::optional<CallTracker::Pending> CallTracker::Oldest() const {
  const std::lock_guard lock(mutex_);
  if (pending_.empty()) return std::nullopt;
  return pending_.front().pending;
}

CallTracker::Counts CallTracker::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

std::vector<Call> CallTracker::TakeHistory() {
  const std::lock_guard lock(mutex_);
  return std::exchange(history_, {});
}

void CallTracker::SetDisagreement(Disagreement disagreement) {
  const std::lock_guard lock(mutex_);
  disagreement_ = std::move(disagreement);
}

std::optional<CallTracker::Disagreement> CallTracker::disagreement() const {
  const std::lock_guard lock(mutex_);
  return disagreement_;
}

}  // namespace rankwatch

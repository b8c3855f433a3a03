#ifndef RANKWATCH_COLLECTIVES_CALL_TRACKER_H_
#define RANKWATCH_COLLECTIVES_CALL_TRACKER_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "progress/journal.h"

namespace rankwatch {

// Follows one communicator's calls from their issue to their end, which come in the same order,
// and keeps the journal up to date. Thread-safe.
class CallTracker {
 public:
  struct Pending {
    uint64_t ticket;    // The number of earlier calls.
    uint64_t sequence;  // As in RankwatchCollective.
    Call call;
    uint64_t sends;     // To its receiver, with this one, if it sends.
    uint64_t receives;  // Likewise.
  };

  // Of the calls so far. The maps are by member.
  struct Counts {
    uint64_t collectives = 0;
    std::map<int, uint64_t> sends;
    std::map<int, uint64_t> receives;
  };

  // Calls that should have matched, by member. For a send, `sequence` counts that pair's.
  struct Disagreement {
    uint64_t sequence;
    std::map<int, Call> calls;
  };

  CallTracker(std::shared_ptr<Journal> journal, std::string_view name)
      : journal_(std::move(journal)), name_(Journal::ToName(name)) {}

  // Returns the call's ticket.
  uint64_t Issue(const Call& call);
  void FinishOldest();
  // Records that the unfinished calls never will finish.
  void Abort();

  uint64_t finished() const { return finished_.load(std::memory_order_acquire); }
  std::optional<Pending> Oldest() const;
  Counts counts() const;

  // After KeepHistory, TakeHistory returns the calls that were issued since it last did.
  void KeepHistory() { keep_history_ = true; }
  std::vector<Call> TakeHistory();

  void SetDisagreement(Disagreement disagreement);
  std::optional<Disagreement> disagreement() const;

 private:
  struct Entry {
    Pending pending;
    RankwatchCollective* record;  // Null while it has no place in the journal.
  };

  const std::shared_ptr<Journal> journal_;
  const Journal::Name name_;
  std::atomic<bool> keep_history_ = false;
  std::atomic<uint64_t> finished_ = 0;
  mutable std::mutex mutex_;
  // Guarded by mutex_.
  std::deque<Entry> pending_;
  Counts counts_;
  uint64_t transfers_ = 0;
  bool aborted_ = false;
  std::vector<Call> history_;
  std::optional<Disagreement> disagreement_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_CALL_TRACKER_H_

#ifndef RANKWATCH_PROGRESS_JOURNAL_H_
#define RANKWATCH_PROGRESS_JOURNAL_H_

#include <array>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "progress/call.h"
#include "progress/record.h"
#include "progress/runtime_state.h"

namespace rankwatch {

// Keeps a rank's recent calls in its progress record. An unfinished call is never overwritten.
// Thread-safe.
class Journal {
 public:
  using Name = std::array<char, sizeof(RankwatchCollective::communicator)>;

  // `record` must outlive this.
  explicit Journal(RankwatchRuntimeRecord& record) : record_(record) {}

  // Cuts the name of a communicator to fit.
  static Name ToName(std::string_view communicator);

  // Returns the new entry, or null if all hold unfinished calls.
  RankwatchCollective* Add(const Name& communicator, uint64_t sequence, const Call& call,
                           CallState state);

  // `entry` may be null. Once it is done or aborted, it may be reused.
  static void SetState(RankwatchCollective* entry, CallState state);

 private:
  RankwatchRuntimeRecord& record_;
  std::mutex mutex_;
  uint64_t order_ = 0;  // Guarded by mutex_, as is next_.
  size_t next_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_JOURNAL_H_

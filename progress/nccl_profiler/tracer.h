#ifndef RANKWATCH_PROGRESS_NCCL_PROFILER_TRACER_H_
#define RANKWATCH_PROGRESS_NCCL_PROFILER_TRACER_H_

#include <array>
#include <cstdint>
#include <mutex>

#include "progress/journal.h"

namespace rankwatch {

// Follows the calls of a program's NCCL communicators from queued to done, in a progress record. It
// does not allocate, and waits only for its own short lock. Thread-safe.
class NcclTracer {
 public:
  struct TracedCall;

  // The caller owns these, and only the tracer looks inside.
  struct Communicator {
    uint64_t launches = 0;
    uint64_t collectives = 0;
    uint64_t transfers = 0;
    // Its calls, in a list, until they are finished and in the record.
    TracedCall* oldest = nullptr;
    TracedCall* first_unrecorded = nullptr;
    TracedCall* newest = nullptr;
    int unfinished_in_record = 0;
  };

  struct TracedCall {
    uint64_t ticket = 0;  // 0 while the slot is free.
    Communicator* communicator = nullptr;
    TracedCall* next = nullptr;
    RankwatchCollective* entry = nullptr;
    uint64_t communicator_id = 0;
    uint64_t launch = 0;
    uint64_t sequence = 0;
    Call call;
    CallState state = CallState::kQueued;
    int channels_to_start = 0;
    int channels_running = 0;
  };

  // `record` must outlive this. It is left alone once the runtime library has claimed it.
  explicit NcclTracer(RankwatchRuntimeRecord& record) : record_(record), journal_(record) {}

  void BeginLaunch(Communicator& communicator);

  // Returns the call's ticket, or 0 if it is not followed. `channels` is 0 if their number is not
  // known; the call is then done when all that have started have finished.
  uint64_t Enqueue(Communicator& communicator, uint64_t communicator_id, const Call& call,
                   int channels);

  // Both ignore a ticket that is 0 or stale.
  void StartChannel(uint64_t ticket);
  void FinishChannel(uint64_t ticket);

  // Marks its unfinished calls as aborted. It may then be freed.
  void Close(Communicator& communicator);

 private:
  TracedCall* FindUnfinished(uint64_t ticket);
  void Publish(Communicator& communicator);
  bool RuntimeOwnsRecord() const;

  RankwatchRuntimeRecord& record_;
  Journal journal_;
  std::mutex mutex_;  // Guards what follows, and all communicators.
  uint64_t tickets_ = 0;
  std::array<TracedCall, 4096> calls_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_NCCL_PROFILER_TRACER_H_

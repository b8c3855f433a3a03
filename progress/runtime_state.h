// The numbers in a RankwatchRuntimeRecord. They are a contract: only append.

#ifndef RANKWATCH_PROGRESS_RUNTIME_STATE_H_
#define RANKWATCH_PROGRESS_RUNTIME_STATE_H_

#include <cstdint>

namespace rankwatch {

enum class RuntimeState : uint32_t {
  kAbsent,   // The program does not use the runtime, or has not joined yet.
  kJoined,   // It will hear of an abort.
  kAborted,  // It has heard, and has drained or given up.
  kLeft,     // It left the job in good order.
};

// Why a rank's runtime stopped working.
enum class FailureKind : uint32_t {
  kNone,
  kElsewhere,  // The coordinator said so.
  kPeerLost,   // A connection broke, which is usually an echo of a failure at its other end.
  kMismatch,
  kTimeout,
  kGpuError,
  kSignal,
  kProgram,  // The program gave up, or the runtime cannot go on.
};

enum class CallState : uint32_t {
  kQueued,   // Behind an earlier call on its communicator.
  kRunning,  // The oldest unfinished call on its communicator.
  kDone,
  kAborted,
};

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_RUNTIME_STATE_H_

// The record in which a rank reports its progress: plain C, for use from any language. It lives in
// memory shared with the launcher, so a report costs no system call and survives SIGKILL.
//
// The variable RANKWATCH_PROGRESS holds "OFFSET:PATH". A rank maps the record at that offset of
// that file, shared and writable, and checks `magic`. Later versions only append fields.

#ifndef RANKWATCH_PROGRESS_RECORD_H_
#define RANKWATCH_PROGRESS_RECORD_H_

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#define RANKWATCH_PROGRESS_VARIABLE "RANKWATCH_PROGRESS"
#define RANKWATCH_PROGRESS_MAGIC 0x52505752u  // "RWPR"
#define RANKWATCH_PROGRESS_VERSION 2u
#define RANKWATCH_RECENT_COLLECTIVES 32
#define RANKWATCH_NO_STOP (-1)
#define RANKWATCH_CHOOSING_STOP_STEP (-2)

// What a rank asked of a communicator. progress/call.h numbers the first three fields.
struct RankwatchCall {
  uint8_t operation;
  uint8_t type;
  uint8_t reduction;
  uint8_t reserved;
  int32_t root;     // Or the receiver of a send.
  int32_t source;   // The sender of a receive.
  uint32_t layout;  // A digest of the counts, where they differ by rank.
  uint64_t count;
};

struct RankwatchCollective {
  // Ascends within the rank. It is 0 in an unused entry, and while the rest is being written.
  uint64_t order;
  // Counts from 1 in each communicator. Sends and receives are counted apart from the rest.
  uint64_t sequence;
  struct RankwatchCall call;
  uint32_t state;  // A CallState.
  char communicator[36];
};

// Written by the runtime library. progress/runtime_state.h numbers the states and failures.
struct RankwatchRuntimeRecord {
  uint32_t state;
  uint32_t failure;
  // Whether the program winds down by itself when it is asked to stop.
  uint32_t handles_stop;
  uint32_t reserved;
  // From hearing of the abort to the end of the drain, or to giving up on it.
  int64_t drain_us;
  char device[96];
  char failure_message[400];
  char drain_gap[200];  // Why the drain is incomplete.
  struct RankwatchCollective collectives[RANKWATCH_RECENT_COLLECTIVES];
};

struct RankwatchProgressRecord {
  // Written by the launcher.
  uint32_t magic;
  uint32_t version;
  // Written by the rank, in one store: the step that it is working on, or -1 before the first.
  int64_t step;
  // Written by the launcher, for --inject: on reporting this step, unless it is -1, the rank
  // commits the fault that progress/fault.h gives this number.
  int64_t fault_step;
  uint32_t fault;
  uint32_t reserved;
  struct RankwatchRuntimeRecord runtime;

  // The rest is from version 2, and written by the rank unless it says otherwise.
  int64_t done;  // Not 0 once it has declared the job's work done.
  // Until this time of CLOCK_MONOTONIC the job need not make progress. A change counts as some.
  int64_t excused_until_ms;
  // The process, if any, that catches SIGTERM only in order to hear of a stop. When the job fails,
  // it is killed instead.
  int64_t stop_catcher;
  // The rank's step when it last asked whether to stop. It writes this before it reads the next.
  int64_t polled_step;
  // Written by the launcher: the step from which the answer is yes, or one of the two above.
  int64_t stop_step;
  int64_t heard_stop;  // Not 0 once the answer has been yes.
};

#endif  // RANKWATCH_PROGRESS_RECORD_H_

// UCC 1.8 can lose an error. When a send to a dead peer fails, several of its algorithms log that,
// pass their unfinished data on to other ranks, and report success. So its log is the only sure
// sign, and UCC must be stopped right there.

#ifndef RANKWATCH_COLLECTIVES_UCC_UCC_ERRORS_H_
#define RANKWATCH_COLLECTIVES_UCC_UCC_ERRORS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace rankwatch {

// Call it once, after ucc_init. It fails if the user's variables keep errors out of the log.
absl::Status WatchUccLog();

// Runs `work`, and breaks it off at the first error that UCC logs on this thread. That error is
// returned, and the UCC context must then never be touched again: it may hold locks.
absl::Status StopAtUccError(absl::FunctionRef<void()> work);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_UCC_UCC_ERRORS_H_

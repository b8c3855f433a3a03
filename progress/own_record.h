#ifndef RANKWATCH_PROGRESS_OWN_RECORD_H_
#define RANKWATCH_PROGRESS_OWN_RECORD_H_

#include "progress/record.h"

namespace rankwatch {

// This rank's progress record. Outside the launcher it is one that nobody reads. Thread-safe.
RankwatchProgressRecord& OwnRecord();

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_OWN_RECORD_H_

#ifndef RANKWATCH_REPORT_VERDICT_REPEATED_RANKS_H_
#define RANKWATCH_REPORT_VERDICT_REPEATED_RANKS_H_

#include "proto/report.pb.h"

namespace rankwatch {

// Keeps the first rank of each number. A verdict finds ranks by their numbers, so evidence that is
// gathered from several nodes must pass through this.
void DropRepeatedRanks(proto::Report& report);

}  // namespace rankwatch

#endif  // RANKWATCH_REPORT_VERDICT_REPEATED_RANKS_H_

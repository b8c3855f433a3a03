#ifndef RANKWATCH_REPORT_VERDICT_H_
#define RANKWATCH_REPORT_VERDICT_H_

#include "proto/report.pb.h"

namespace rankwatch {

// Says why an attempt ended, from the evidence in `report`; its `verdict` is ignored. The kind is
// NONE if the attempt succeeded. Needs no symbols, and gives the same answer with them.
proto::Verdict Decide(const proto::Report& report);

}  // namespace rankwatch

#endif  // RANKWATCH_REPORT_VERDICT_H_

#ifndef RANKWATCH_REPORT_VERDICT_VERDICT_TEXT_H_
#define RANKWATCH_REPORT_VERDICT_VERDICT_TEXT_H_

#include <string>

#include "proto/report.pb.h"
#include "report/verdict/blame.h"

namespace rankwatch {

// A line of the rank's output, as it stands in the evidence.
std::string QuoteLastLine(const proto::Rank& rank, const std::string& line);

// The words for each rule of rules.h, as Rule::describe.

void DescribeStop(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeDifferentCalls(const proto::Report& report, const Blame& blame,
                            proto::Verdict& verdict);
void DescribeGpuFault(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeLostNode(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeMissingFromCollective(const proto::Report& report, const Blame& blame,
                                   proto::Verdict& verdict);
void DescribeHeldUp(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeOutOfMemory(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeNcclWatchdog(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeCrash(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeRuntimeError(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeException(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeKill(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);
void DescribeFailureToStart(const proto::Report& report, const Blame& blame,
                            proto::Verdict& verdict);
void DescribeExit(const proto::Report& report, const Blame& blame, proto::Verdict& verdict);

// Adds what any verdict may mention: the culprit's GPU, the other ranks, and the teardown.
void DescribeCircumstances(const proto::Report& report, const Blame& blame,
                           proto::Verdict& verdict);

}  // namespace rankwatch

#endif  // RANKWATCH_REPORT_VERDICT_VERDICT_TEXT_H_

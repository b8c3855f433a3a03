// Turns a thread's frames into lines. The results still need ToPrintable.

#ifndef RANKWATCH_REPORT_STACK_TEXT_H_
#define RANKWATCH_REPORT_STACK_TEXT_H_

#include <cstddef>
#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// At most `max_lines`, with recursion and the plumbing of libraries folded.
std::vector<std::string> BriefStack(const proto::Process& process, const proto::Thread& thread,
                                    size_t max_lines);

// Every frame with its module and offset; only recursion is folded.
std::vector<std::string> FullStack(const proto::Process& process, const proto::Thread& thread);

// The innermost function that is not the system's, with its location; empty if none has a name.
std::string DescribePosition(const proto::Process& process, const proto::Thread& thread);

}  // namespace rankwatch

#endif  // RANKWATCH_REPORT_STACK_TEXT_H_

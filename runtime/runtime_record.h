// Writes the state of this rank's runtime into its progress record, for the agent.

#ifndef RANKWATCH_RUNTIME_RUNTIME_RECORD_H_
#define RANKWATCH_RUNTIME_RUNTIME_RECORD_H_

#include <string_view>

#include "base/clock.h"
#include "device/halt.h"

namespace rankwatch {

void RecordJoined(std::string_view device, bool handles_stop);
void RecordFailure(const Halt::Failure& failure);
// `gap` is empty if the drain is complete.
void RecordAborted(Duration drain_time, std::string_view gap);
void RecordLeft();

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_RUNTIME_RECORD_H_

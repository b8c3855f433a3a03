#ifndef RANKWATCH_SIGNAL_CAPTURE_FAULT_DESCRIPTION_H_
#define RANKWATCH_SIGNAL_CAPTURE_FAULT_DESCRIPTION_H_

#include "proto/helper.pb.h"
#include "proto/report.pb.h"
#include "signal/capture/memory_map.h"
#include "signal/capture/registers.h"

namespace rankwatch {

Registers RegistersOf(const proto::FaultSnapshot& snapshot);

// Puts a fault into words. For SIGBUS it looks at the mapped file, and so may block.
proto::Fault DescribeFault(const proto::FaultSnapshot& snapshot, const MemoryMap& map);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_FAULT_DESCRIPTION_H_

#ifndef RANKWATCH_LAUNCHER_HOST_HOST_STATE_H_
#define RANKWATCH_LAUNCHER_HOST_HOST_STATE_H_

#include <string>

#include "proto/report.pb.h"

namespace rankwatch {

// Fills in the name, the kernel and the memory. Never blocks.
proto::Host DescribeHost(const std::string& name);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_HOST_STATE_H_

#ifndef RANKWATCH_LAUNCHER_AGENT_GPU_COUNT_H_
#define RANKWATCH_LAUNCHER_AGENT_GPU_COUNT_H_

#include "absl/status/statusor.h"

namespace rankwatch {

// The number of GPUs that the driver lets this process use; 0 without a driver. Blocks, under a
// deadline. Call it before the agent starts.
absl::StatusOr<int> CountGpus();

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_GPU_COUNT_H_

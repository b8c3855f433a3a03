#ifndef RANKWATCH_LAUNCHER_AGENT_AGENT_H_
#define RANKWATCH_LAUNCHER_AGENT_AGENT_H_

#include "absl/status/status.h"
#include "launcher/job_spec.h"

namespace rankwatch {

// Runs the job on this node, and exits the process with the job's status. Returns only if it
// cannot begin. Call it on the main thread before any other starts, in a child of the guardian.
absl::Status RunAgent(const JobSpec& spec);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_AGENT_H_

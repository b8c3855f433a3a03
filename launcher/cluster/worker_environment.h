// The variables through which torchrun tells a rank its place in the job.

#ifndef RANKWATCH_LAUNCHER_CLUSTER_WORKER_ENVIRONMENT_H_
#define RANKWATCH_LAUNCHER_CLUSTER_WORKER_ENVIRONMENT_H_

#include <optional>
#include <string>
#include <vector>

#include "base/spawn.h"
#include "launcher/job_spec.h"
#include "proto/control.pb.h"

namespace rankwatch {

struct Placement {
  int attempt = 0;
  proto::Start start;
  int local_rank = 0;
  std::string error_file;
};

// The launcher's environment, with the rank's variables added. The token is left out, and so is
// what a scheduler says of the launcher and is false of the rank.
Environment WorkerEnvironment(const JobSpec& spec, const Placement& placement);

// The entries of CUDA_VISIBLE_DEVICES that CUDA would use; nullopt if it is unset.
std::optional<std::vector<std::string>> GrantedGpus(const Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_WORKER_ENVIRONMENT_H_

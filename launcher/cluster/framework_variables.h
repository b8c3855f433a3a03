// The variables of frameworks that do not read torchrun's: DeepSpeed, PaddlePaddle and JAX.

#ifndef RANKWATCH_LAUNCHER_CLUSTER_FRAMEWORK_VARIABLES_H_
#define RANKWATCH_LAUNCHER_CLUSTER_FRAMEWORK_VARIABLES_H_

#include <string>

#include "base/spawn.h"

namespace rankwatch {

// If this is 1, as --jax makes it, ranks look like the tasks of mpirun. That is the only way to
// tell JAX their number without arguments, and would mislead a program that can use MPI.
inline constexpr char kJaxVariable[] = "RANKWATCH_JAX";

struct RankPlace {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  int node = 0;
  int node_count = 1;
  int device = 0;  // An index into the rank's visible GPUs.
  bool has_gpus = false;
  std::string store_host;
  int store_port = 0;
};

void AddFrameworkVariables(const RankPlace& place, Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_FRAMEWORK_VARIABLES_H_

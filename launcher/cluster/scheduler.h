// What a scheduler's variables say about this launcher's place among its peers.

#ifndef RANKWATCH_LAUNCHER_CLUSTER_SCHEDULER_H_
#define RANKWATCH_LAUNCHER_CLUSTER_SCHEDULER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/spawn.h"

namespace rankwatch {

// One of several copies of a command. What the scheduler does not tell is empty, or 0.
struct Task {
  std::string source;  // For messages: "Slurm step 41.0".
  int index = 0;
  int count = 0;
  std::vector<std::string> node_names;
  std::string first_host;
  // Equal for all tasks, and different for jobs that may share a node.
  std::string job_id;
  int port = 0;
  // Why the tasks cannot be the nodes of a job, with the remedy.
  std::string obstacle;
  std::string warning;
};

// Finds the task of Open MPI's mpirun, of srun or of a Kubernetes Indexed Job that this process
// is, or descends from. There is none if it is the only task, in a batch script, or in the shell
// of `srun --pty`, which `at_terminal` tells from a job that was submitted in that shell.
absl::StatusOr<std::optional<Task>> FindTask(const Environment& environment, bool at_terminal);

// Whether this process descends from a rank. The job that the variables describe has then been
// launched already.
bool IsInsideRank(const Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_SCHEDULER_H_

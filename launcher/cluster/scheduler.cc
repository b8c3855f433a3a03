#include "launcher/cluster/scheduler.h"

#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "launcher/cluster/node_list.h"

namespace rankwatch {
namespace {

// Slurm numbers the batch script, salloc's shell and adopted ssh logins from here up.
constexpr int64_t kFirstSpecialStep = 0xfffffff0;

absl::Status BadVariable(std::string_view name, std::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot tell the job's nodes from ", name, ": ", why,
                   "; give --nnodes, --node-rank and --master-addr, or --standalone"));
}

absl::StatusOr<int64_t> NumberIn(const Environment& environment, const std::string& name,
                                 int64_t max) {
  const std::string text = ValueOf(environment, name);
  if (int64_t number = 0; absl::SimpleAtoi(text, &number) && number >= 0 && number <= max) {
    return number;
  }
  return BadVariable(name, absl::StrCat("\"", text, "\" is no number from 0 to ", max));
}

// Below the ephemeral ports and torchrun's. The stride is prime, so equal steps of jobs that are
// fewer than 9,000 apart never share a port.
int PortOfStep(int64_t job, int64_t step) {
  return static_cast<int>(20000 + (job * 97 + step) % 9000);
}

absl::StatusOr<std::optional<Task>> FindSlurmTask(const Environment& environment,
                                                  bool at_terminal) {
  const std::string tasks = ValueOf(environment, "SLURM_STEP_NUM_TASKS");
  if (tasks.empty() || tasks == "1" || (at_terminal && environment.contains("SLURM_PTY_PORT"))) {
    return std::nullopt;
  }
  const char* step_name = environment.contains("SLURM_STEPID") ? "SLURM_STEPID" : "SLURM_STEP_ID";
  RW_ASSIGN_OR_RETURN(const int64_t step, NumberIn(environment, step_name, UINT32_MAX));
  if (step >= kFirstSpecialStep) return std::nullopt;
  RW_ASSIGN_OR_RETURN(const int64_t job, NumberIn(environment, "SLURM_JOB_ID", UINT32_MAX));
  RW_ASSIGN_OR_RETURN(const int64_t task_count,
                      NumberIn(environment, "SLURM_STEP_NUM_TASKS", INT32_MAX));
  auto names = ExpandNodeList(ValueOf(environment, "SLURM_STEP_NODELIST"));
  if (!names.ok()) return BadVariable("SLURM_STEP_NODELIST", names.status().message());

  Task task = {.source = absl::StrCat("Slurm step ", job, ".", step),
               .count = static_cast<int>(names->size()),
               .node_names = *names,
               .first_host = names->front(),
               .job_id = absl::StrCat("slurm-", job, ".", step),
               .port = PortOfStep(job, step)};
  RW_ASSIGN_OR_RETURN(task.index, NumberIn(environment, "SLURM_NODEID", task.count - 1));
  if (task_count != task.count) {
    task.obstacle = absl::StrCat(
        "srun started ", task_count, " launchers on ", task.count,
        task.count == 1 ? " node" : " nodes",
        ", and a node needs one, which starts all its ranks: use `srun --ntasks-per-node=1 "
        "rankwatch run -n gpu`, with --gpus-per-node in place of --gpus-per-task; or give "
        "--standalone to make each task a job of its own");
  }
  return task;
}

absl::StatusOr<std::optional<Task>> FindMpiTask(const Environment& environment) {
  Task task = {.source = "mpirun", .job_id = ValueOf(environment, "PMIX_NAMESPACE")};
  RW_ASSIGN_OR_RETURN(task.count, NumberIn(environment, "OMPI_COMM_WORLD_SIZE", kMaxNodes));
  if (task.count <= 1) return std::nullopt;
  RW_ASSIGN_OR_RETURN(task.index, NumberIn(environment, "OMPI_COMM_WORLD_RANK", task.count - 1));
  const int64_t here = NumberIn(environment, "OMPI_COMM_WORLD_LOCAL_SIZE", task.count).value_or(1);
  if (here == task.count) task.first_host = "127.0.0.1";
  if (here > 1) {
    task.warning = absl::StrCat("mpirun started ", here,
                                " launchers on this host, and each counts as a node, with its own "
                                "LOCAL_RANK 0; for one on each host, give it --map-by ppr:1:node");
  }
  return task;
}

}  // namespace

absl::StatusOr<std::optional<Task>> FindTask(const Environment& environment, bool at_terminal) {
  // A rank has no SLURM_STEP_NUM_TASKS, so if it is here, a rank has submitted a new job.
  if (IsInsideRank(environment)) return FindSlurmTask(environment, at_terminal);
  // Before Slurm: in an allocation, mpirun starts its daemons with srun.
  if (environment.contains("OMPI_COMM_WORLD_SIZE")) return FindMpiTask(environment);
  if (environment.contains("SLURM_STEP_NUM_TASKS")) return FindSlurmTask(environment, at_terminal);
  if (!environment.contains("JOB_COMPLETION_INDEX")) return std::nullopt;
  Task task = {.source = "the Indexed Job"};
  RW_ASSIGN_OR_RETURN(task.index, NumberIn(environment, "JOB_COMPLETION_INDEX", INT32_MAX));
  return task;
}

bool IsInsideRank(const Environment& environment) {
  return environment.contains("RANKWATCH_COORDINATOR");
}

}  // namespace rankwatch

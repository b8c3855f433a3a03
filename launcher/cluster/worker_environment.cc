#include "launcher/cluster/worker_environment.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace rankwatch {
namespace {

constexpr char kVisibleDevices[] = "CUDA_VISIBLE_DEVICES";

std::string SignalsToHandle(const JobSpec& spec) {
  if (spec.signals_to_handle.empty()) return "SIGTERM,SIGINT,SIGHUP,SIGQUIT";
  return absl::StrJoin(spec.signals_to_handle, ",",
                       [](std::string* out, int signal) { *out += SignalName(signal); });
}

}  // namespace

Environment WorkerEnvironment(const JobSpec& spec, const Placement& placement) {
  Environment environment = spec.environment;
  const auto set = [&](const char* name, const auto& value) {
    environment[name] = absl::StrCat(value);
  };
  const proto::Start& start = placement.start;
  const int rank = start.first_rank() + placement.local_rank;
  set("RANK", rank);
  set("WORLD_SIZE", start.world_size());
  set("LOCAL_RANK", placement.local_rank);
  set("LOCAL_WORLD_SIZE", spec.local_ranks);
  set("GROUP_RANK", start.node());
  set("GROUP_WORLD_SIZE", start.node_count());
  set("ROLE_NAME", spec.role);
  set("ROLE_RANK", rank);
  set("ROLE_WORLD_SIZE", start.world_size());
  set("MASTER_ADDR", start.master_addr().empty() ? spec.master_addr : start.master_addr());
  set("MASTER_PORT", start.master_port());
  set("TORCHELASTIC_RUN_ID", spec.run_id);
  set("TORCHELASTIC_RESTART_COUNT", placement.attempt);
  set("TORCHELASTIC_MAX_RESTARTS", spec.max_restarts);
  // Rank 0 serves the store, so each attempt gets an empty one. With "True" nobody would serve it.
  set("TORCHELASTIC_USE_AGENT_STORE", "False");
  set("TORCHELASTIC_ERROR_FILE", placement.error_file);
  set("TORCHELASTIC_SIGNALS_TO_HANDLE", SignalsToHandle(spec));
  environment.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (spec.local_ranks > 1 || (spec.emulation && spec.node_count > 1)) {
    environment.try_emplace("OMP_NUM_THREADS", "1");
  }

  if (spec.virtual_local_rank) {
    set("LOCAL_RANK", 0);
    set("RANKWATCH_VIRTUAL_LOCAL_RANK", 1);
  }
  if (spec.virtual_local_rank && !spec.emulation) {
    if (const auto granted = GrantedGpus(spec.environment)) {
      set(kVisibleDevices, granted->at(placement.local_rank));
    } else {
      set(kVisibleDevices, placement.local_rank);
    }
  }
  return environment;
}

std::optional<std::vector<std::string>> GrantedGpus(const Environment& environment) {
  if (!environment.contains(kVisibleDevices)) return std::nullopt;
  std::vector<std::string> gpus;
  for (std::string_view entry : absl::StrSplit(environment.at(kVisibleDevices), ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    // CUDA stops at the first invalid entry, such as -1 or Slurm's NoDevFiles.
    const bool valid = (!entry.empty() && absl::ascii_isdigit(entry.front())) ||
                       entry.starts_with("GPU-") || entry.starts_with("MIG-");
    if (!valid) break;
    gpus.emplace_back(entry);
  }
  return gpus;
}

}  // namespace rankwatch

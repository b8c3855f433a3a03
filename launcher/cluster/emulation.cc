#include "launcher/cluster/emulation.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/shared_gpu.h"
#include "launcher/cluster/worker_environment.h"

namespace rankwatch {

void AddEmulationVariables(const JobSpec& spec, int local_rank, Environment& environment) {
  const int gpus = spec.emulation->gpus;
  const int first_rank = spec.node * spec.local_ranks;
  const auto granted = GrantedGpus(spec.environment);
  std::vector<std::string> visible;
  for (int local = 0; local < spec.local_ranks && gpus > 0; ++local) {
    const int index = (first_rank + local) % gpus;
    // CUDA refuses a list that names a GPU twice.
    if (spec.virtual_local_rank ? local == local_rank : local < gpus) {
      visible.push_back(granted ? granted->at(index) : std::to_string(index));
    }
  }
  if (!visible.empty()) environment["CUDA_VISIBLE_DEVICES"] = absl::StrJoin(visible, ",");

  environment["RANKWATCH_EMULATED_HOST"] = spec.host_name;
  environment["NCCL_HOSTID"] = spec.host_name;
  if (gpus < spec.node_count * spec.local_ranks) {
    absl::StrAppend(&environment["NCCL_HOSTID"], "-rank", first_rank + local_rank);
    for (const auto& [name, value] : kSharedGpuVariables) environment.try_emplace(name, value);
  }
  for (const char* name : {"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "UCX_NET_DEVICES"}) {
    environment.try_emplace(name, "lo");
  }
  // UCX would see through the emulation, and use shared memory. So would NCCL, with NVLink.
  environment.try_emplace("UCX_TLS", "tcp,self");
  environment.try_emplace("NCCL_MNNVL_ENABLE", "0");
}

}  // namespace rankwatch

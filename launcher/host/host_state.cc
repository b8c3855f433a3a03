#include "launcher/host/host_state.h"

#include <sys/utsname.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/procfs.h"
#include "base/text.h"
#include "launcher/host/shared_library.h"

namespace rankwatch {
namespace {

// NVML ships with the driver and its header does not, so the little that we use is declared here.
using NvmlDevice = void*;
struct NvmlMemory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

template <typename... Arguments>
std::string NvmlText(const SharedLibrary& nvml, const char* function, Arguments... arguments) {
  char text[96] = {};
  nvml.Succeeds(function, arguments..., &text[0], unsigned{sizeof(text) - 1});
  return ToValidUtf8(text);
}

}  // namespace

proto::Host DescribeHost(const std::string& name) {
  proto::Host host;
  utsname system = {};
  uname(&system);
  host.set_name(name);
  host.set_kernel(
      ToValidUtf8(absl::StrCat(system.sysname, " ", system.release, " ", system.machine)));
  const std::string memory = ReadFile("/proc/meminfo", 1 << 20).value_or("");
  host.set_memory_total(ProcField(memory, "MemTotal").value_or(0) << 10);
  host.set_memory_available(ProcField(memory, "MemAvailable").value_or(0) << 10);
  return host;
}

proto::Host DescribeGpus() {
  proto::Host host;
  const SharedLibrary nvml("libnvidia-ml.so.1");
  if (!nvml.Succeeds("nvmlInit_v2")) return host;
  auto& versions = *host.mutable_versions();
  versions["NVIDIA driver"] = NvmlText(nvml, "nvmlSystemGetDriverVersion");
  if (int cuda = 0; nvml.Succeeds("nvmlSystemGetCudaDriverVersion", &cuda)) {
    versions["CUDA driver"] = absl::StrCat(cuda / 1000, ".", cuda % 1000 / 10);
  }
  unsigned count = 0;
  nvml.Succeeds("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    NvmlDevice device = nullptr;
    // In a job's cgroup, other jobs' GPUs are counted but refused.
    if (!nvml.Succeeds("nvmlDeviceGetHandleByIndex_v2", index, &device)) continue;
    proto::Gpu& gpu = *host.add_gpus();
    gpu.set_index(static_cast<int>(index));
    gpu.set_name(NvmlText(nvml, "nvmlDeviceGetName", device));
    gpu.set_uuid(NvmlText(nvml, "nvmlDeviceGetUUID", device));
    if (NvmlMemory memory = {}; nvml.Succeeds("nvmlDeviceGetMemoryInfo", device, &memory)) {
      gpu.set_memory_total(memory.total);
      gpu.set_memory_used(memory.used);
    }
  }
  return host;
}

}  // namespace rankwatch

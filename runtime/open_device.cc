#include "runtime/open_device.h"

#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/shared_gpu.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "device/cpu/cpu_device.h"
#include "runtime/plugins/loader.h"

namespace rankwatch {
namespace {

void SetNcclVariables(const Placement& placement, int gpus) {
  // The one would make communicators impossible to abort, and the other overrides our ids.
  unsetenv("NCCL_COMM_BLOCKING");
  unsetenv("NCCL_COMM_ID");
  // With --virtual-local-rank, each rank sees only the GPU that is its own.
  const bool sees_own_gpu = gpus == 1 && std::getenv("RANKWATCH_VIRTUAL_LOCAL_RANK") != nullptr;
  if (gpus >= placement.local_size || sees_own_gpu) return;
  setenv("NCCL_HOSTID", absl::StrCat("rankwatch-rank", placement.rank).c_str(), 0);
  for (const auto& [name, value] : kSharedGpuVariables) setenv(name, value, 0);
}

absl::StatusOr<std::shared_ptr<Device>> OpenGpu(const Placement& placement,
                                                const std::shared_ptr<Halt>& halt) {
  RW_ASSIGN_OR_RETURN(const Plugin* plugin, LoadCudaPlugin());
  RW_ASSIGN_OR_RETURN(const int gpus, plugin->count_devices());
  SetNcclVariables(placement, gpus);
  return plugin->open_device(placement.local_rank % gpus, halt);
}

}  // namespace

absl::StatusOr<OpenedDevice> OpenDevice(std::optional<DeviceKind> wanted,
                                        const Placement& placement,
                                        const std::shared_ptr<Halt>& halt) {
  const std::string_view setting = absl::NullSafeStringView(std::getenv("RANKWATCH_DEVICE"));
  if (!wanted && !setting.empty() && setting != "auto") {
    if (setting != "cpu" && setting != "cuda") {
      return absl::InvalidArgumentError(absl::StrCat(
          "RANKWATCH_DEVICE takes auto, cpu or cuda, not \"", ToPrintable(setting), "\""));
    }
    wanted = setting == "cpu" ? DeviceKind::kCpu : DeviceKind::kCuda;
  }
  if (wanted == DeviceKind::kCpu) return OpenedDevice{OpenCpuDevice(halt), "cpu"};

  const absl::StatusOr<std::shared_ptr<Device>> gpu = OpenGpu(placement, halt);
  if (gpu.ok()) return OpenedDevice{*gpu, (*gpu)->description(), !wanted};
  if (absl::IsResourceExhausted(gpu.status())) {
    halt->Raise(FailureKind::kGpuError, std::string(gpu.status().message())).IgnoreError();
  }
  if (wanted && !halt->raised()) {
    return absl::UnavailableError(absl::StrCat("CUDA was asked for, but ", gpu.status().message(),
                                               "; ask for cpu or auto to run without a GPU"));
  }
  return OpenedDevice{OpenCpuDevice(halt), absl::StrCat("cpu, since ", gpu.status().message()),
                      true};
}

}  // namespace rankwatch

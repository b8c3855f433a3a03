#ifndef RANKWATCH_RUNTIME_OPEN_DEVICE_H_
#define RANKWATCH_RUNTIME_OPEN_DEVICE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "runtime/placement.h"

namespace rankwatch {

struct OpenedDevice {
  std::shared_ptr<Device> device;
  // "cpu, since there is no NVIDIA driver"
  std::string choice;
  bool was_automatic = false;
};

// Chooses as JobOptions::device says. If a GPU is there but broken, the halt is raised and the CPU
// stands in, so that the failure is reported like any other.
absl::StatusOr<OpenedDevice> OpenDevice(std::optional<DeviceKind> wanted,
                                        const Placement& placement,
                                        const std::shared_ptr<Halt>& halt);

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_OPEN_DEVICE_H_

// The parts of the runtime that are shared libraries, loaded on demand. One build thus runs with or
// without CUDA, and a job loads UCX or oneDNN only if it uses them.

#ifndef RANKWATCH_RUNTIME_PLUGINS_PLUGIN_H_
#define RANKWATCH_RUNTIME_PLUGINS_PLUGIN_H_

#include <memory>

#include "absl/status/statusor.h"
#include "collectives/backend.h"
#include "device/device.h"
#include "kernels/kernels.h"

namespace rankwatch {

// What a plug-in does not have is null.
struct Plugin {
  absl::StatusOr<std::unique_ptr<Backend>> (*new_backend)(Device& device);
  absl::StatusOr<int> (*count_devices)();
  absl::StatusOr<std::shared_ptr<Device>> (*open_device)(int ordinal, std::shared_ptr<Halt> halt);
  absl::StatusOr<std::unique_ptr<Kernels>> (*new_kernels)(Device& device, Stream& stream);
};

}  // namespace rankwatch

// A plug-in's only export. C++ objects cross this boundary, so the number must change whenever the
// layout of anything that this file includes does.
extern "C" [[gnu::visibility("default")]] const rankwatch::Plugin* RankwatchPlugin1();

#endif  // RANKWATCH_RUNTIME_PLUGINS_PLUGIN_H_

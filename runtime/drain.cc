#include "runtime/drain.h"

#include "absl/strings/str_cat.h"
#include "base/threads.h"

namespace rankwatch {
namespace {

constexpr Duration kAbortTimeout = 5s;
constexpr Duration kDrainTimeout = 5s;
constexpr Duration kCloseTimeout = 30s;
constexpr Duration kFreeTimeout = 10s;

}  // namespace

std::string AbortAndDrain(const Backends& backends, const std::shared_ptr<Device>& device) {
  const absl::Status aborted = RunWithDeadline("rw-abort", kAbortTimeout, [backends] {
    for (const auto& backend : backends) backend->Abort();
  });
  if (!aborted.ok()) {
    return absl::StrCat("the abort of its communicators was ", aborted.message(),
                        "; a kernel, a thread or a peer is stuck");
  }
  // A GPU with a sticky error runs nothing more, and answers with that error.
  const auto is_idle = std::make_shared<std::atomic<bool>>(false);
  RunWithDeadline("rw-drain", kDrainTimeout + 1s, [device, is_idle] {
    *is_idle = device->AwaitIdle(kDrainTimeout).value_or(true);
  }).IgnoreError();
  if (*is_idle) return "";
  return absl::StrCat("a stream was still busy with the program's own work after ",
                      ToSeconds(kDrainTimeout), " s");
}

bool CloseBackends(const Backends& backends, bool together) {
  const auto close = [backends, together] {
    for (const auto& backend : backends) {
      if (together) backend->Close();
      backend->Abort();  // For whatever a failure kept from closing.
    }
  };
  return RunWithDeadline("rw-close", kCloseTimeout, close).ok();
}

bool FreeDevice(const std::shared_ptr<Device>& device) {
  return RunWithDeadline("rw-free", kFreeTimeout, [device] { device->Close(); }).ok();
}

}  // namespace rankwatch

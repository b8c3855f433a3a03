#include "collectives/nccl/nccl_backend.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "collectives/nccl/nccl_transport.h"

namespace rankwatch {
namespace {

class NcclBackend final : public Backend {
 public:
  explicit NcclBackend(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  Traits traits() const override { return {.name = "nccl", .self_sufficient = false}; }

  absl::StatusOr<std::shared_ptr<Transport>> Connect(std::shared_ptr<Group> group) override {
    auto transport = std::make_shared<NcclTransport>(std::move(group), device_, nccl_mutex_);
    {
      // Listed first, since an abort can come while it is connecting.
      const std::lock_guard lock(mutex_);
      transports_.push_back(transport);
    }
    if (absl::Status status = transport->Connect(); !status.ok()) return status;
    return transport;
  }

  void Poll() override {
    for (const auto& transport : List()) transport->Poll();
  }

  void Close() override {
    for (const auto& transport : List()) transport->Close();
  }

  void Abort() override {
    std::vector<std::shared_ptr<NcclTransport>> transports = List();
    const CudaContext& context = *ContextOf(*device_);
    // Not the context's lock, whose holder may be blocked in CUDA until this ends a kernel.
    const std::lock_guard lock(*nccl_mutex_);
    if (context.closed()) return;
    // Whatever waits could wait forever behind a kernel whose flag is still down. In a group, an
    // abort raises its flag and then waits only for a launch that is in progress, so those go last.
    std::ranges::stable_partition(transports, std::not_fn(&NcclTransport::IsInProgress));
    ncclGroupStart();
    for (const auto& transport : transports) {
      if (ncclComm_t handle = transport->ReleaseHandle()) ncclCommAbort(handle);
    }
    // No earlier: a thread that is loading a kernel holds up all of CUDA until the GPU is idle.
    context.MakeCurrent();
    ncclGroupEnd();
  }

 private:
  std::vector<std::shared_ptr<NcclTransport>> List() {
    const std::lock_guard lock(mutex_);
    return transports_;
  }

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<std::mutex> nccl_mutex_ = std::make_shared<std::mutex>();
  std::mutex mutex_;
  std::vector<std::shared_ptr<NcclTransport>> transports_;
};

}  // namespace

std::unique_ptr<Backend> NewNcclBackend(std::shared_ptr<Device> device) {
  return std::make_unique<NcclBackend>(std::move(device));
}

}  // namespace rankwatch

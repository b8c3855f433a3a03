#ifndef RANKWATCH_COLLECTIVES_NCCL_NCCL_TRANSPORT_H_
#define RANKWATCH_COLLECTIVES_NCCL_NCCL_TRANSPORT_H_

#include <nccl.h>

#include <deque>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "collectives/backend.h"
#include "device/cuda/cuda_device.h"

namespace rankwatch {

// One non-blocking NCCL communicator. Poll and the abort may run beside the other functions.
class NcclTransport final : public Transport {
 public:
  NcclTransport(std::shared_ptr<Group> group, std::shared_ptr<Device> device,
                std::shared_ptr<std::mutex> nccl_mutex)
      : group_(std::move(group)),
        device_(std::move(device)),
        context_(*ContextOf(*device_)),
        nccl_mutex_(std::move(nccl_mutex)) {}

  absl::Status Connect();
  absl::Status Submit(Request request, Stream* stream) override;

  // Raises the halt on an asynchronous error, and tells the tracker which calls have finished.
  void Poll();

  void Close();

  // For the abort, which calls both under NCCL's lock and frees the handle. That may be null.
  bool IsInProgress() { return AsyncResult() == ncclInProgress; }
  ncclComm_t ReleaseHandle() { return std::exchange(handle_, nullptr); }

 private:
  // Runs `call` under NCCL's lock, unless the halt is raised. Returns false if NCCL has
  // more to do.
  absl::StatusOr<bool> Try(std::string_view what, absl::FunctionRef<ncclResult_t()> call);
  // The same, and then waits until NCCL has done its part on the host, or the group's timeout
  // raises the halt.
  absl::Status Complete(std::string_view what, absl::FunctionRef<ncclResult_t()> call);
  ncclResult_t AsyncResult();
  absl::Status CheckNotCapturing(const Stream& stream);
  absl::Status CheckReachable(const Request& request);
  absl::Status QueueAfterEarlierCalls(cudaStream_t stream);
  // Returns the number of calls that the GPU has yet to finish.
  size_t ReapFinished();

  const std::shared_ptr<Group> group_;
  const std::shared_ptr<Device> device_;
  CudaContext& context_;
  const std::shared_ptr<std::mutex> nccl_mutex_;
  Stream* own_stream_ = nullptr;  // For the calls that come without one.
  Buffer scratch_;
  ncclComm_t handle_ = nullptr;  // Guarded by nccl_mutex_.
  std::mutex ends_mutex_;
  std::deque<cudaEvent_t> ends_;  // One after each unfinished call.
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_NCCL_NCCL_TRANSPORT_H_

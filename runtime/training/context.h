#ifndef RANKWATCH_RUNTIME_TRAINING_CONTEXT_H_
#define RANKWATCH_RUNTIME_TRAINING_CONTEXT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/kernels.h"
#include "runtime/job.h"

namespace rankwatch {

// What the parts of a model work with. It must outlive them.
struct TrainingContext {
  static absl::StatusOr<TrainingContext> Create(Job& job);

  // Device memory that holds zeros, or a copy of `values`.
  absl::StatusOr<Buffer> Zeros(size_t floats) const;
  absl::StatusOr<Buffer> Upload(const std::vector<float>& values) const;

  Job& job;
  Stream& compute;   // The job's own, on which `kernels` queue.
  Stream& exchange;  // For gradients.
  std::unique_ptr<Kernels> kernels;
};

// Has `later` wait for the work that is now in `earlier`.
absl::Status Order(Stream& earlier, Stream& later);

// An array that the host fills in each step, and the device then reads.
template <typename T>
class Feed {
 public:
  static absl::StatusOr<Feed> Create(Device& device, size_t capacity) {
    Feed feed;
    RW_ASSIGN_OR_RETURN(feed.host_, device.Allocate(capacity * sizeof(T), MemoryKind::kHost));
    RW_ASSIGN_OR_RETURN(
        feed.device_,
        device.Allocate(device.kind() == DeviceKind::kCpu ? 0 : capacity * sizeof(T)));
    return feed;
  }

  // Not to be written again until the stream has been waited for.
  T* host() const { return host_.data<T>(); }
  T* device() const { return device_.size() > 0 ? device_.data<T>() : host(); }

  absl::Status Send(Stream& stream, size_t count) const {
    return device() == host() ? absl::OkStatus() : stream.Copy(device(), host(), count * sizeof(T));
  }

 private:
  Buffer host_;
  Buffer device_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_CONTEXT_H_

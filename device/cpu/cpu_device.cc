#include "device/cpu/cpu_device.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/huge_pages.h"
#include "base/status_macros.h"
#include "base/threads.h"
#include "device/cpu/work_queue.h"

namespace rankwatch {
namespace {

constexpr size_t kAlignment = 64;

class CpuEvent final : public Event {
 public:
  // `time` is null, or is set by a task that is already in the queue.
  CpuEvent(std::shared_ptr<Halt> halt, std::shared_ptr<WorkQueue> queue,
           std::shared_ptr<const TimePoint> time)
      : Event(std::move(halt)),
        queue_(std::move(queue)),
        position_(queue_->pushed()),
        time_(std::move(time)) {}

  absl::StatusOr<Duration> Since(const Event& earlier) const override {
    const auto& other = static_cast<const CpuEvent&>(earlier);
    if (HasTime() && other.HasTime()) return *time_ - *other.time_;
    return halt().Unless(absl::InvalidArgumentError("both events must be timed, and done"));
  }

  absl::StatusOr<bool> Await(Duration patience) override {
    return queue_->AwaitFinished(position_, patience);
  }

  std::function<void()> WaitingTask() const {
    return [queue = queue_, position = position_, &halt = halt()] {
      while (!queue->AwaitFinished(position, Halt::kPollInterval) && !halt.raised()) {
      }
    };
  }

 private:
  bool HasTime() const { return time_ != nullptr && queue_->AwaitFinished(position_, 0s); }

  const std::shared_ptr<WorkQueue> queue_;
  const uint64_t position_;
  const std::shared_ptr<const TimePoint> time_;
};

class CpuStream final : public Stream {
 public:
  CpuStream(const std::shared_ptr<Halt>& halt, std::shared_ptr<WorkQueue> queue)
      : Stream(halt), shared_halt_(halt), queue_(std::move(queue)) {}
  ~CpuStream() override { queue_->Close(); }

  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return halt().Unless();
    return Enqueue([=] { std::memmove(to, from, bytes); });
  }

  absl::Status Fill(void* to, uint8_t byte, size_t bytes) override {
    if (bytes == 0) return halt().Unless();
    return Enqueue([=] { std::memset(to, byte, bytes); });
  }

  absl::Status Enqueue(std::function<void()> function) override {
    RW_RETURN_IF_ERROR(halt().Unless());
    if (queue_->Push(std::move(function))) return absl::OkStatus();
    return halt().Unless(absl::FailedPreconditionError("this rank has left the job"));
  }

  absl::StatusOr<std::unique_ptr<Event>> NewEvent(Timing timing) override {
    const auto time = timing == Timing::kOn ? std::make_shared<TimePoint>() : nullptr;
    RW_RETURN_IF_ERROR(time ? Enqueue([time] { *time = Clock::now(); }) : halt().Unless());
    return std::make_unique<CpuEvent>(shared_halt_, queue_, time);
  }

  absl::Status WaitFor(const Event& event) override {
    return Enqueue(static_cast<const CpuEvent&>(event).WaitingTask());
  }

  absl::StatusOr<bool> Await(Duration patience) override {
    return queue_->AwaitFinished(queue_->pushed(), patience);
  }

  void* native_handle() const override { return nullptr; }

 private:
  const std::shared_ptr<Halt> shared_halt_;
  const std::shared_ptr<WorkQueue> queue_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::shared_ptr<Halt> halt) : Device(std::move(halt)) {}
  ~CpuDevice() override { FreeRetired(); }

  DeviceKind kind() const override { return DeviceKind::kCpu; }
  std::string description() const override { return "cpu"; }

  void Close() override {
    FreeRetired();
    const std::lock_guard lock(queues_mutex_);
    for (const auto& queue : queues_) queue->Close();
  }

  void Abandon() override {}

 private:
  absl::StatusOr<void*> AllocateMemory(size_t bytes, MemoryKind) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, kAlignment, bytes) != 0) {
      return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", bytes, " bytes"));
    }
    PreferHugePages(memory, bytes);
    return memory;
  }

  void FreeMemory(void* memory) override { std::free(memory); }
  void OnRetired() override { FreeRetired(); }

  absl::StatusOr<std::unique_ptr<Stream>> NewStream() override {
    auto queue = std::make_shared<WorkQueue>(halt());
    // Detached, since nobody may wait for a task that never returns.
    RW_RETURN_IF_ERROR(StartDetachedThread("rw-stream", [queue] { queue->Serve(); }));
    const std::lock_guard lock(queues_mutex_);
    return std::make_unique<CpuStream>(halt(), queues_.emplace_back(std::move(queue)));
  }

  std::mutex queues_mutex_;
  std::vector<std::shared_ptr<WorkQueue>> queues_;
};

}  // namespace

std::shared_ptr<Device> OpenCpuDevice(std::shared_ptr<Halt> halt) {
  return std::make_shared<CpuDevice>(std::move(halt));
}

}  // namespace rankwatch

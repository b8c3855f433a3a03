#include "device/device.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace rankwatch {

absl::StatusOr<bool> Awaitable::Query() {
  RW_RETURN_IF_ERROR(halt_->Unless());
  const absl::StatusOr<bool> done = Await(0s);
  RW_RETURN_IF_ERROR(halt_->Unless(done.status()));
  return *done;
}

absl::Status Awaitable::Synchronize(Duration timeout) {
  Duration waited = {};
  for (TimePoint last = Clock::now(); !halt_->raised();) {
    const absl::StatusOr<bool> done = Await(std::min(timeout, Halt::kPollInterval));
    // The flag is read last, because aborted work also ends without an error.
    if (!done.ok() || *done) return halt_->Unless(done.status());
    const TimePoint now = Clock::now();
    waited += RunningTime(now - std::exchange(last, now));
    if (waited >= timeout) break;
  }
  return halt_->Unless(absl::DeadlineExceededError(
      absl::StrCat("the device's work is unfinished after ", ToSeconds(timeout), " s")));
}

absl::StatusOr<Buffer> Device::Allocate(size_t bytes, MemoryKind kind) {
  RW_RETURN_IF_ERROR(halt_->Unless());
  if (bytes == 0) return Buffer();
  FreeRetired();
  absl::StatusOr<void*> memory = AllocateMemory(bytes, kind);
  const auto any_retired = [this] {
    const std::lock_guard lock(mutex_);
    return !retired_.empty();
  };
  if (absl::IsResourceExhausted(memory.status()) && any_retired()) {
    RW_RETURN_IF_ERROR(Synchronize());
    memory = AllocateMemory(bytes, kind);
  }
  if (!memory.ok()) return halt_->Unless(memory.status());
  return Buffer({*memory, std::bind_front(&Device::Retire, shared_from_this())}, bytes);
}

absl::StatusOr<Stream*> Device::CreateStream() {
  RW_RETURN_IF_ERROR(halt_->Unless());
  absl::StatusOr<std::unique_ptr<Stream>> stream = NewStream();
  if (!stream.ok()) return halt_->Unless(stream.status());
  const std::lock_guard lock(mutex_);
  return streams_.emplace_back(*std::move(stream)).get();
}

absl::Status Device::Synchronize(Duration timeout) {
  const TimePoint start = Clock::now();
  for (Stream* stream : ListStreams()) {
    RW_RETURN_IF_ERROR(stream->Synchronize(std::max(timeout - (Clock::now() - start), Duration())));
  }
  FreeRetired();
  return halt_->Unless();
}

absl::StatusOr<bool> Device::AwaitIdle(Duration patience) {
  const TimePoint deadline = Clock::now() + patience;
  for (Stream* stream : ListStreams()) {
    RW_ASSIGN_OR_RETURN(const bool idle, stream->Await(deadline - Clock::now()));
    if (!idle) return false;
  }
  return true;
}

void Device::FreeRetired() {
  std::vector<void*> retired;
  {
    const std::lock_guard lock(mutex_);
    retired.swap(retired_);
  }
  if (retired.empty()) return;
  // cudaFree waits for every kernel, so behind a stuck collective it could not be interrupted.
  if (AwaitIdle(0s).value_or(false)) {
    for (void* memory : retired) FreeMemory(memory);
  } else {
    const std::lock_guard lock(mutex_);
    retired_.insert(retired_.end(), retired.begin(), retired.end());
  }
}

void Device::Retire(void* memory) {
  {
    const std::lock_guard lock(mutex_);
    retired_.push_back(memory);
  }
  OnRetired();
}

std::vector<Stream*> Device::ListStreams() {
  const std::lock_guard lock(mutex_);
  std::vector<Stream*> streams;
  streams.reserve(streams_.size());
  for (const auto& stream : streams_) streams.push_back(stream.get());
  return streams;
}

}  // namespace rankwatch

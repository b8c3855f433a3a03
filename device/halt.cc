#include "device/halt.h"

#include <utility>

namespace rankwatch {
namespace {

// Longer than all the deadlines of a teardown together.
constexpr Duration kSettleTimeout = 2min;

}  // namespace

absl::Status Halt::Raise(FailureKind kind, std::string message) {
  absl::Status error = absl::AbortedError(message);
  {
    const std::lock_guard lock(mutex_);
    if (raised()) return error;
    failure_ = {kind, std::move(message)};
    raised_.store(true, std::memory_order_release);
  }
  on_raise_();
  return error;
}

Halt::Failure Halt::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Halt::Settle(std::string cause, std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  if (cause_) return;
  cause_ = std::move(cause);
  release_ = std::move(release);
  settled_.notify_all();
}

absl::Status Halt::AwaitSettled() {
  std::unique_lock lock(mutex_);
  if (!settled_.wait_for(lock, kSettleTimeout, [this] { return cause_.has_value(); })) {
    return absl::AbortedError(failure_.message);
  }
  lock.unlock();  // Neither field changes again.
  std::call_once(released_, release_);
  return absl::AbortedError(*cause_);
}

}  // namespace rankwatch

#ifndef RANKWATCH_DEVICE_HALT_H_
#define RANKWATCH_DEVICE_HALT_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "base/clock.h"
#include "progress/runtime_state.h"

namespace rankwatch {

// The flag that ends all of a rank's work, and every wait for it. It is set in two steps:
//
//   Raise    by whoever meets a failure. Work stops where it is, and results are garbage.
//   Settle   by whoever then drains the device, with the cause that the program is to see.
//
// The program's calls return only after both, so that once it sees Aborted no queued work touches
// its memory. Thread-safe.
class Halt {
 public:
  struct Failure {
    FailureKind kind = FailureKind::kNone;
    std::string message;
  };

  // How often a sleeping wait looks at the flag.
  static constexpr Duration kPollInterval = 4ms;

  // `on_raise` is called once, on the thread that raises. It must not block.
  explicit Halt(std::function<void()> on_raise = [] {}) : on_raise_(std::move(on_raise)) {}

  // Only the first call counts. Returns an error, for the caller to pass on.
  absl::Status Raise(FailureKind kind, std::string message);
  bool raised() const { return raised_.load(std::memory_order_acquire); }
  Failure failure() const;

  // `release` runs on the first thread that is told of the abort. Until the program has been told,
  // it may go on using the device, so that is the earliest moment to free it.
  void Settle(std::string cause, std::function<void()> release = [] {});

  // For the calls that the program makes. Returns `result` if the flag is down, and else waits
  // until it is settled and returns Aborted with the cause.
  absl::Status Unless(absl::Status result = absl::OkStatus()) {
    if (!raised()) return result;
    return AwaitSettled();
  }

 private:
  absl::Status AwaitSettled();

  const std::function<void()> on_raise_;
  std::atomic<bool> raised_ = false;
  std::once_flag released_;
  mutable std::mutex mutex_;
  std::condition_variable settled_;
  // Guarded by mutex_.
  Failure failure_;
  std::optional<std::string> cause_;
  std::function<void()> release_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_DEVICE_HALT_H_

#ifndef RANKWATCH_DEVICE_CPU_WORK_QUEUE_H_
#define RANKWATCH_DEVICE_CPU_WORK_QUEUE_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "device/halt.h"

namespace rankwatch {

// Tasks that one thread runs in order. Once the halt is raised it skips them. Thread-safe.
class WorkQueue {
 public:
  explicit WorkQueue(std::shared_ptr<Halt> halt) : halt_(std::move(halt)) {}

  // Runs tasks on the calling thread until the queue is closed and empty.
  void Serve();
  void Close();

  // Returns false if the queue is closed.
  bool Push(std::function<void()> task);

  // The number of tasks so far.
  uint64_t pushed() const;
  // Returns whether the first `count` tasks have finished within `patience`.
  bool AwaitFinished(uint64_t count, Duration patience);

 private:
  const std::shared_ptr<Halt> halt_;
  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  // Guarded by mutex_.
  std::deque<std::function<void()>> tasks_;
  uint64_t pushed_ = 0;
  uint64_t finished_ = 0;
  // The earliest that anyone waits for. Waking a waiter after each task would take its core.
  uint64_t awaited_ = UINT64_MAX;
  bool closed_ = false;
};

}  // namespace rankwatch

#endif  // RANKWATCH_DEVICE_CPU_WORK_QUEUE_H_

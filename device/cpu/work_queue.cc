#include "device/cpu/work_queue.h"

#include <algorithm>
#include <utility>

namespace rankwatch {

void WorkQueue::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (!halt_->raised()) task();
    task = nullptr;  // It may own a buffer, whose destructor looks at this queue.
    lock.lock();
    if (++finished_ >= awaited_) {
      awaited_ = UINT64_MAX;
      progressed_.notify_all();
    }
  }
}

void WorkQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  has_work_.notify_one();
}

bool WorkQueue::Push(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    tasks_.push_back(std::move(task));
    ++pushed_;
  }
  has_work_.notify_one();
  return true;
}

uint64_t WorkQueue::pushed() const {
  const std::lock_guard lock(mutex_);
  return pushed_;
}

bool WorkQueue::AwaitFinished(uint64_t count, Duration patience) {
  std::unique_lock lock(mutex_);
  if (patience <= 0s) return finished_ >= count;
  return progressed_.wait_for(lock, patience, [&] {
    if (finished_ < count) awaited_ = std::min(awaited_, count);
    return finished_ >= count;
  });
}

}  // namespace rankwatch

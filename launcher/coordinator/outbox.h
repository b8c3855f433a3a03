#ifndef RANKWATCH_LAUNCHER_COORDINATOR_OUTBOX_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_OUTBOX_H_

#include <deque>
#include <mutex>
#include <utility>

namespace rankwatch {

// Queues the messages of a gRPC stream, which takes one write at a time. Both methods return the
// message to pass to StartWrite, or null. Thread-safe.
template <typename Message>
class Outbox {
 public:
  const Message* Push(Message message) {
    const std::lock_guard lock(mutex_);
    messages_.push_back(std::move(message));
    return messages_.size() == 1 ? &messages_.front() : nullptr;
  }

  // Call from OnWriteDone.
  const Message* Pop() {
    const std::lock_guard lock(mutex_);
    messages_.pop_front();
    return messages_.empty() ? nullptr : &messages_.front();
  }

 private:
  std::mutex mutex_;
  std::deque<Message> messages_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_OUTBOX_H_

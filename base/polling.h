// For the waits that have nothing to sleep on, such as those for a GPU.

#ifndef RANKWATCH_BASE_POLLING_H_
#define RANKWATCH_BASE_POLLING_H_

#include <algorithm>
#include <thread>

#include "base/clock.h"

namespace rankwatch {

// Paces a polling loop. It yields at first, and then naps for a small share of the time so far: a
// short wait loses no time, and a long one takes no core.
class Backoff {
 public:
  Duration elapsed() const { return Clock::now() - start_; }

  void Pause() const {
    constexpr Duration kBusyTime = 500us;
    constexpr Duration kLongestNap = 1ms;
    const Duration waited = elapsed();
    if (waited < kBusyTime) return std::this_thread::yield();
    std::this_thread::sleep_for(std::min(waited / 32, kLongestNap));
  }

 private:
  const TimePoint start_ = Clock::now();
};

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_POLLING_H_

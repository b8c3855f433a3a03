#ifndef RANKWATCH_BASE_CLOCK_H_
#define RANKWATCH_BASE_CLOCK_H_

#include <chrono>
#include <cstdint>

namespace rankwatch {

// Deadlines use the monotonic clock, so that setting the date neither fires nor delays them.
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using TimePoint = Clock::time_point;

// NOLINTNEXTLINE(google-build-using-namespace): literals cannot be named one by one.
using namespace std::chrono_literals;

inline int64_t ToMilliseconds(Duration duration) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
}

// For adding up the turns of a polling loop. A long turn means that the process was suspended, as
// by a scheduler, and its peers with it; that must not count towards a timeout.
inline Duration RunningTime(Duration turn) { return turn < 1s ? turn : 1s; }

inline double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_CLOCK_H_

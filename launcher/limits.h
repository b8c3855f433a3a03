#ifndef RANKWATCH_LAUNCHER_LIMITS_H_
#define RANKWATCH_LAUNCHER_LIMITS_H_

namespace rankwatch {

// The most ranks that one launcher starts.
inline constexpr int kMaxLocalRanks = 4096;

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_LIMITS_H_

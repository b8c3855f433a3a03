#ifndef RANKWATCH_RUNTIME_TRAINING_RANDOM_H_
#define RANKWATCH_RUNTIME_TRAINING_RANDOM_H_

#include <cstdint>

namespace rankwatch {

// SplitMix64. Its whole state is one number, so a checkpoint can hold it, and unlike the standard
// distributions it gives the same values everywhere.
class Random {
 public:
  explicit Random(uint64_t state) : state_(state) {}

  uint64_t state() const { return state_; }

  uint64_t Next() {
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  // A generator of its own for each `key`. This one does not advance.
  Random For(uint64_t key) const { return Random(Random(Random(state_).Next() ^ key).Next()); }

  // From 0 to `limit` - 1, for a limit far below 2^64.
  uint64_t Below(uint64_t limit) { return Next() % limit; }

  // From -bound to bound.
  float Within(float bound) { return bound * (static_cast<float>(Next() >> 40) * 0x1p-23F - 1); }

 private:
  uint64_t state_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_RANDOM_H_

#include "runtime/training/sampler.h"

#include <algorithm>
#include <bit>

#include "runtime/training/random.h"

namespace rankwatch {

Sampler::Shard Sampler::Next(int rank, int ranks) {
  if (state_.position >= size_) state_ = {state_.seed, state_.epoch + 1, 0};
  const int64_t count = std::min<int64_t>(batch_size_, size_ - state_.position);
  Shard shard = {.batch_size = static_cast<int>(count)};
  for (int64_t i = count * rank / ranks; i < count * (rank + 1) / ranks; ++i) {
    shard.samples.push_back(SampleAt(state_.position + i));
  }
  state_.position += count;
  return shard;
}

// A shuffle that takes no memory. A Feistel network permutes the numbers of a few more bits than
// the size has, and is applied again to those that come out too large.
int64_t Sampler::SampleAt(int64_t position) const {
  constexpr uint64_t kRounds = 6;
  const Random keys = Random(state_.seed).For(state_.epoch);
  const int half = (std::bit_width(static_cast<uint64_t>(size_)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t value = position;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t low = value & mask;
      value = low << half | (((value >> half) ^ keys.For(low * kRounds + round).state()) & mask);
    }
  } while (value >= static_cast<uint64_t>(size_));
  return static_cast<int64_t>(value);
}

}  // namespace rankwatch

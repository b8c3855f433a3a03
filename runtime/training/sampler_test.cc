#include "runtime/training/sampler.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

// Puts the shards of each batch together again.
std::vector<int64_t> Epoch(Sampler& sampler, int64_t size, int ranks) {
  std::vector<int64_t> order;
  while (std::ssize(order) < size) {
    for (int rank = 0; rank < ranks; ++rank) {
      Sampler own = sampler;
      std::ranges::copy(own.Next(rank, ranks).samples, std::back_inserter(order));
    }
    sampler.Next(0, ranks);
  }
  return order;
}

TEST(SamplerTest, AnEpochHasEachSampleOnceInOneOrderForAnyNumberOfRanks) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t size = 1 + random() % 500;
    Sampler alone(size, 1 + static_cast<int>(random() % 40), {.seed = trial});
    Sampler shared = alone;
    std::vector<int64_t> order = Epoch(alone, size, 1);
    ASSERT_EQ(Epoch(shared, size, 2 + static_cast<int>(random() % 9)), order);
    std::vector<int64_t> all(size);
    std::iota(all.begin(), all.end(), 0);
    ASSERT_TRUE(size < 20 || (order != all && order != Epoch(alone, size, 1)));
    std::ranges::sort(order);
    ASSERT_EQ(order, all);
  }
}

TEST(SamplerTest, GoesOnFromItsStateAndStoredStatesKeepTheirMeaning) {
  Sampler first(1000, 4, {.seed = 7});
  for (int i = 0; i < 300; ++i) first.Next(0, 1);
  EXPECT_EQ(first.state().epoch, 1);
  EXPECT_EQ(first.state().position, 200);
  const std::vector<int64_t> next = Sampler(1000, 4, first.state()).Next(0, 1).samples;
  EXPECT_EQ(next, first.Next(0, 1).samples);
  EXPECT_EQ(next, (std::vector<int64_t>{667, 967, 65, 45}));
}

}  // namespace
}  // namespace rankwatch

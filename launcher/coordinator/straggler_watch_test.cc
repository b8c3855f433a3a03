#include "launcher/coordinator/straggler_watch.h"

#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

// Returns the ranks that are named in 50 stretches of 8 ranks, each on a node of its own.
template <typename OwnTime>
std::vector<int> Named(OwnTime own_us) {
  StragglerWatch watch;
  std::vector<int> named;
  for (int i = 0; i < 8 * 50; ++i) {
    proto::Pulse pulse;
    proto::Pace& pace = *pulse.add_paces();
    pace.set_rank(i % 8);
    pace.set_step_us(1000);
    pace.set_own_us(own_us(i % 8, i / 8));
    for (const proto::Straggler& straggler : watch.Add(pulse)) named.push_back(straggler.rank());
  }
  return named;
}

TEST(StragglerWatchTest, NamesASteadilySlowRankOnceThroughTheNoise) {
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  EXPECT_THAT(Named([&](int rank, int) { return (rank == 5 ? 850 : 450) + random() % 150; }),
              testing::ElementsAre(5));
}

TEST(StragglerWatchTest, ARankThatIsSlowNowAndThenIsNone) {
  EXPECT_THAT(
      Named([](int rank, int stretch) { return rank == 5 && stretch % 5 != 0 ? 1000 : 100; }),
      testing::IsEmpty());
}

}  // namespace
}  // namespace rankwatch

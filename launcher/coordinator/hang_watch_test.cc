#include "launcher/coordinator/hang_watch.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/testing.h"

namespace rankwatch {
namespace {

proto::Report Survey(const std::string& activity) {
  return ParseText<proto::Report>("nodes { ranks { activity { watched_ms: 1000 " + activity +
                                  " } } }");
}

TEST(HangWatchTest, LooksOnlyOnceAllNodesAreQuiet) {
  HangWatch watch({.timeout_ms = 100}, 3);
  EXPECT_FALSE(watch.OnPulse(0, 500));
  EXPECT_FALSE(watch.OnPulse(1, 99));
  watch.NodeEnded(2);
  EXPECT_EQ(watch.OnPulse(1, 100).value().stack_samples(), 3);
  EXPECT_FALSE(watch.OnPulse(1, 200));
}

TEST(HangWatchTest, ProgressDuringTheLookVoidsIt) {
  HangWatch watch({.timeout_ms = 100}, 1);
  EXPECT_FALSE(watch.Judge(Survey(""), 99).end_because);
  EXPECT_TRUE(watch.Judge(Survey(""), 100).end_because);
}

TEST(HangWatchTest, ABusyJobIsExplainedOnceAndEndedAtTenTimesTheTimeout) {
  HangWatch watch({.timeout_ms = 100}, 1);
  int notices = 0;
  int64_t quiet = 0;
  for (bool ended = false; !ended && quiet < 5000;) {
    quiet += 10;
    if (!watch.OnPulse(0, quiet)) continue;
    const HangWatch::Decision decision = watch.Judge(Survey("cpu_ms: 900"), quiet);
    notices += decision.notice ? 1 : 0;
    ended = decision.end_because.has_value();
  }
  EXPECT_EQ(notices, 1);
  EXPECT_EQ(quiet, 1000);
}

TEST(HangWatchTest, CollectivesThatFinishUnrecordedAreProgress) {
  HangWatch watch({.timeout_ms = 100}, 1);
  EXPECT_FALSE(watch.Judge(Survey("collective_bytes: 900"), 5000).end_because);
  EXPECT_FALSE(watch.Judge(Survey("cpu_ms: 900"), 5100).end_because);
}

TEST(HangWatchTest, WithoutATimeoutItStopsNoThreadAndEndsNothing) {
  HangWatch watch({.warning_ms = 100}, 1);
  EXPECT_EQ(watch.OnPulse(0, 100).value().stack_samples(), 0);
  const HangWatch::Decision decision = watch.Judge(Survey(""), 100000);
  EXPECT_TRUE(decision.notice);
  EXPECT_FALSE(decision.end_because);
}

}  // namespace
}  // namespace rankwatch

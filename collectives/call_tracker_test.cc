#include "collectives/call_tracker.h"

#include <algorithm>
#include <random>

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

std::vector<uint64_t> SequencesIn(const RankwatchRuntimeRecord& record, CallState state) {
  std::vector<uint64_t> sequences;
  for (const RankwatchCollective& entry : record.collectives) {
    if (entry.order != 0 && entry.state == static_cast<uint32_t>(state)) {
      sequences.push_back(entry.sequence);
    }
  }
  std::ranges::sort(sequences);
  return sequences;
}

TEST(CallTrackerTest, TheJournalShowsTheOldestCallHoweverLongTheQueueIs) {
  RankwatchRuntimeRecord record = {};
  CallTracker tracker(std::make_shared<Journal>(record), "world");
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  uint64_t issued = 0;
  for (int turn = 0; turn < 200; ++turn) {
    for (int i = 1 + random() % 100; i > 0; --i) ASSERT_EQ(tracker.Issue({}), issued++);
    for (int i = random() % (issued - tracker.finished()); i > 0; --i) tracker.FinishOldest();
    ASSERT_EQ(SequencesIn(record, CallState::kRunning), std::vector{tracker.finished() + 1});
  }
}

TEST(CallTrackerTest, NothingFinishesAfterAnAbort) {
  RankwatchRuntimeRecord record = {};
  CallTracker tracker(std::make_shared<Journal>(record), "world");
  for (int i = 0; i < 3; ++i) tracker.Issue({});
  tracker.FinishOldest();
  tracker.Abort();
  tracker.FinishOldest();
  EXPECT_EQ(SequencesIn(record, CallState::kDone), std::vector<uint64_t>{1});
  EXPECT_EQ(SequencesIn(record, CallState::kAborted), (std::vector<uint64_t>{2, 3}));
  EXPECT_EQ(tracker.Oldest()->sequence, 2);
}

TEST(CallTrackerTest, SendsDoNotTakeTheNumbersOfCollectives) {
  RankwatchRuntimeRecord record = {};
  CallTracker tracker(std::make_shared<Journal>(record), "world");
  tracker.KeepHistory();
  tracker.Issue({.operation = Operation::kSend});
  tracker.Issue({.operation = Operation::kBarrier});
  tracker.FinishOldest();
  EXPECT_EQ(tracker.Oldest()->sequence, 1);
  EXPECT_EQ(tracker.counts().collectives, 1);
  EXPECT_EQ(tracker.TakeHistory().size(), 2);
  EXPECT_TRUE(tracker.TakeHistory().empty());
}

}  // namespace
}  // namespace rankwatch

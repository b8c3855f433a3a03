#include "progress/journal.h"

#include <algorithm>
#include <set>

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(JournalTest, KeepsAnUnfinishedCallAndTheNewestOfTheRest) {
  RankwatchRuntimeRecord record = {};
  Journal journal(record);
  journal.Add(Journal::ToName("stuck"), 7, {}, CallState::kRunning);
  for (uint64_t sequence = 1; sequence <= 1000; ++sequence) {
    Journal::SetState(journal.Add(Journal::ToName("busy"), sequence, {}, CallState::kRunning),
                      CallState::kDone);
  }
  std::set<uint64_t> kept;
  for (const RankwatchCollective& entry : record.collectives) kept.insert(entry.sequence);
  std::set<uint64_t> expected = {7};
  while (expected.size() < RANKWATCH_RECENT_COLLECTIVES) expected.insert(1001 - expected.size());
  EXPECT_EQ(kept, expected);
}

TEST(JournalTest, RefusesACallWhenNoneHasFinished) {
  RankwatchRuntimeRecord record = {};
  Journal journal(record);
  for (int i = 0; i < RANKWATCH_RECENT_COLLECTIVES; ++i) {
    ASSERT_NE(journal.Add({}, i, {}, CallState::kQueued), nullptr);
  }
  EXPECT_EQ(journal.Add({}, 99, {}, CallState::kQueued), nullptr);
}

}  // namespace
}  // namespace rankwatch

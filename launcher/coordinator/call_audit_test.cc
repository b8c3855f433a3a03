#include "launcher/coordinator/call_audit.h"

#include <algorithm>
#include <random>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

constexpr int kRanks = 4;
constexpr uint64_t kCalls = 300;

// Each rank reports its calls in pieces of any length, and the ranks take turns at random.
CallAudit Audit(std::mt19937& random, int odd_rank, uint64_t odd_sequence) {
  CallAudit audit;
  std::vector<uint64_t> next(kRanks, 1);
  while (std::ranges::min(next) <= kCalls) {
    const int rank = static_cast<int>(random() % kRanks);
    proto::CallLog log;
    log.set_rank_count(kRanks);
    log.set_first_sequence(next[rank]);
    for (const char* call : {"even", "odd", "wrong"}) log.add_distinct_calls(call);
    for (int i = random() % 40; i > 0 && next[rank] <= kCalls; --i, ++next[rank]) {
      log.add_calls(rank == odd_rank && next[rank] == odd_sequence ? 2 : next[rank] % 2);
    }
    audit.Add(rank, log);
  }
  return audit;
}

TEST(CallAuditTest, FindsOneWrongCallAndWhoMadeWhatHoweverTheLogsArrive) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (int trial = 0; trial < 300; ++trial) {
    EXPECT_FALSE(Audit(random, -1, 0).mismatch());
    const int rank = trial % kRanks;
    const uint64_t sequence = 1 + random() % kCalls;
    const std::optional<proto::Mismatch> found = Audit(random, rank, sequence).mismatch();
    ASSERT_TRUE(found);
    EXPECT_EQ(found->sequence(), sequence);
    ASSERT_EQ(found->sides_size(), 2);
    const bool is_first = found->sides(0).call() == "wrong";
    EXPECT_THAT(found->sides(is_first ? 0 : 1).ranks(), testing::ElementsAre(rank));
    EXPECT_EQ(found->sides(is_first ? 1 : 0).ranks_size(), kRanks - 1);
  }
}

TEST(CallAuditTest, ALostLogIsNoMismatch) {
  CallAudit audit;
  const auto add = [&](int rank, uint64_t sequence, const char* call) {
    proto::CallLog log;
    log.set_rank_count(2);
    log.set_first_sequence(sequence);
    log.add_distinct_calls(call);
    log.add_calls(0);
    audit.Add(rank, log);
  };
  add(0, 1, "a");
  add(0, 2, "b");
  add(1, 2, "b");
  add(1, UINT64_MAX, "c");
  EXPECT_FALSE(audit.mismatch());
}

}  // namespace
}  // namespace rankwatch

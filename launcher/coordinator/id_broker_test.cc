#include "launcher/coordinator/id_broker.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/testing.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class IdBrokerTest : public testing::Test {
 protected:
  IdBrokerTest() { broker.BeginAttempt(0, 3); }

  void Ask(const std::string& fields) {
    auto request = ParseText<proto::ExchangeIdRequest>(fields);
    if (request.name().empty()) request.set_name("world");
    broker.Exchange(request, now, [this](const absl::StatusOr<proto::ExchangeIdResponse>& result) {
      replies.push_back(result.ok() ? result->id() + absl::StrJoin(result->ids(), ",")
                                    : result.status().ToString());
    });
  }

  const TimePoint now;
  IdBroker broker;
  std::vector<std::string> replies;
};

TEST_F(IdBrokerTest, GathersTheIdsOfAllInTheOrderOfTheMembers) {
  Ask("rank: 0 members: [2, 0] from_all: true id: 'zero'");
  Ask("rank: 2 members: [2, 0] from_all: true id: 'two'");
  EXPECT_THAT(replies, ElementsAre("two,zero", "two,zero"));
}

TEST_F(IdBrokerTest, NobodyGetsTheIdUntilAllHaveAskedInWhateverOrder) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  std::vector<std::string> requests = {"rank: 0 id: 'x'", "rank: 1", "rank: 2"};
  for (int use = 0; use < 20; ++use) {
    std::ranges::shuffle(requests, random);
    for (const std::string& request : requests) {
      ASSERT_TRUE(replies.empty());
      Ask(request + " use: " + std::to_string(use));
    }
    ASSERT_THAT(std::exchange(replies, {}), ElementsAre("x", "x", "x"));
  }
  EXPECT_EQ(broker.NextDeadline(), std::nullopt);
}

TEST_F(IdBrokerTest, AnIdIsNeverHandedOutAgain) {
  Ask("rank: 1 members: 1 id: 'x'");
  Ask("rank: 1 members: 1 id: 'y'");
  EXPECT_THAT(replies, ElementsAre("x", HasSubstr("rank 1 asked twice")));
}

TEST_F(IdBrokerTest, AnIdDiesWithItsAttempt) {
  Ask("rank: 0 members: [0, 1] id: 'stale'");
  broker.BeginAttempt(1, 3);
  Ask("rank: 1 members: [0, 1]");
  Ask("rank: 1 members: [0, 1] attempt: 1");
  Ask("rank: 0 members: [0, 1] attempt: 1 id: 'fresh'");
  EXPECT_THAT(replies,
              ElementsAre(HasSubstr("ABORTED"), HasSubstr("from attempt 0"), "fresh", "fresh"));
}

TEST_F(IdBrokerTest, ATimeoutNamesTheMissingRanksToLateComersToo) {
  Ask("rank: 1 timeout_ms: 500");
  EXPECT_EQ(broker.NextDeadline(), now + 500ms);
  broker.Expire(now + 499ms);
  EXPECT_TRUE(replies.empty());
  broker.Expire(now + 500ms);
  Ask("rank: 2");
  EXPECT_THAT(replies,
              ElementsAre(HasSubstr("ranks 0,2 did not ask"), HasSubstr("ranks 0,2 did not ask")));
}

TEST_F(IdBrokerTest, AnExitFailsOnlyTheRoundsThatNeedThatRank) {
  Ask("rank: 1 name: 'pair' members: [0, 1]");
  Ask("rank: 1");
  broker.RankEnded(2);
  EXPECT_THAT(replies, ElementsAre(HasSubstr("\"world\": rank 2 has exited")));
}

TEST_F(IdBrokerTest, RanksThatDisagreeOnTheMembersAreBothTold) {
  Ask("rank: 1 members: [0, 1]");
  Ask("rank: 2");
  const auto named = HasSubstr("rank 2 and rank 1 list different members");
  EXPECT_THAT(replies, ElementsAre(named, named));
}

TEST_F(IdBrokerTest, RefusesMalformedRequests) {
  Ask("rank: 7");
  Ask("rank: 1 members: [1, 9]");
  Ask("rank: 1 members: [0, 1, 1]");
  Ask("rank: 0");
  Ask("rank: 1 id: 'x'");
  Ask("rank: 0 id: '" + std::string(5000, 'x') + "'");
  Ask("rank: 1 name: '" + std::string(300, 'n') + "'");
  EXPECT_THAT(replies,
              testing::AllOf(testing::SizeIs(7), testing::Each(HasSubstr("INVALID_ARGUMENT"))));
}

}  // namespace
}  // namespace rankwatch

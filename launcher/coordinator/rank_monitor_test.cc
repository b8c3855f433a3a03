#include "launcher/coordinator/rank_monitor.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/testing.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;

constexpr char kWaits[] =
    " waits { channel: 'w' collective { communicator: 'world' operation: 'reduce' sequence: 5 } }";

class RankMonitorTest : public testing::Test {
 protected:
  // Returns the cause of the failure that it reveals, if any.
  std::string From(int rank, const std::string& fields) {
    auto update = ParseText<proto::RankUpdate>(fields);
    update.set_rank(rank);
    return monitor.Update(update).value_or(proto::Failure()).cause();
  }

  proto::Stall Stall() const {
    proto::Report report;
    monitor.AddFindings(report);
    return report.stall();
  }

  RankMonitor monitor{4};
};

TEST_F(RankMonitorTest, ARankThatLeftAfterDoingItsPartIsNoDeserter) {
  From(3, "departure { collectives_made { key: 'w' value: 5 } }");
  monitor.Disconnected(3);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(From(0, kWaits), "");
}

TEST_F(RankMonitorTest, AWaitForADepartedRankMustBeReportedTwiceAfterItWent) {
  EXPECT_EQ(From(0, kWaits), "");
  From(3, "departure { collectives_made { key: 'w' value: 4 } }");
  EXPECT_EQ(From(0, kWaits), "");
  EXPECT_EQ(From(0, kWaits), "rank 3 left the job while rank 0 waited for it in reduce #5");
}

TEST_F(RankMonitorTest, AGroupDoesNotMissARankThatIsNoMember) {
  monitor.Disconnected(3);
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(From(0, "waits { peers: [0, 1] collective { sequence: 1 } }"), "");
}

TEST_F(RankMonitorTest, AfterATimeoutTheMissingAreThoseThatWaitedForNobody) {
  From(3, kWaits);  // And then it froze.
  EXPECT_EQ(From(0, std::string("failure {} timeout_ms: 2000") + kWaits),
            "rank 0 timed out after 2 s in reduce #5");
  From(1, std::string("aborted: true") + kWaits);
  From(2, "aborted: true waits { channel: 'other' collective { sequence: 1 } }");
  EXPECT_THAT(Stall().waiting(), ElementsAre(0, 1));
  EXPECT_THAT(Stall().missing(), ElementsAre(3));
  From(3, std::string("aborted: true") + kWaits);
  EXPECT_THAT(Stall().missing(), ElementsAre(2));
}

}  // namespace
}  // namespace rankwatch

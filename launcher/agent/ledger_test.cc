#include "launcher/agent/ledger.h"

#include <sys/wait.h>

#include <csignal>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class LedgerTest : public testing::Test {
 protected:
  LedgerTest() {
    for (int rank = 0; rank < 3; ++rank) ledger.Started(rank, 100 + rank);
  }

  const TimePoint start;
  Ledger ledger{0, 3, start};
};

TEST_F(LedgerTest, TheFirstFailureStaysFirstWithinAMillisecond) {
  ledger.Ended(2, W_EXITCODE(3, 0), start + 5ms);
  ledger.Ended(0, W_EXITCODE(1, 0), start + 5ms);
  EXPECT_LT(ledger.rank(2).failed_at_ms(), ledger.rank(0).failed_at_ms());
  EXPECT_THAT(ledger.AliveRanks(), testing::ElementsAre(1));
}

TEST_F(LedgerTest, ARankThatWeStoppedCannotFail) {
  ledger.AskedToStop(0, start);
  ledger.Failed(0, start + 1ms);
  ledger.Ended(0, SIGABRT, start + 2ms);
  EXPECT_FALSE(ledger.rank(0).has_failed_at_ms());
}

TEST_F(LedgerTest, WaitsForTheLaunchersSignalOnlyAfterARanksOwn) {
  ledger.Ended(0, SIGSEGV, start + 1s);
  EXPECT_EQ(ledger.SettledAt(), start);
  ledger.Ended(1, SIGTERM, start + 1s);
  EXPECT_EQ(ledger.SettledAt(), start + 3s);
  proto::Signal stop;
  stop.set_number(SIGTERM);
  stop.set_ends_job(true);
  ledger.LauncherGotSignal(stop, start + 2s);
  EXPECT_EQ(ledger.SettledAt(), start + 2100ms);
}

TEST_F(LedgerTest, WaitsAfterAnEchoUntilAnyNodeHasTheCause) {
  ledger.HeardOfFailure(true, start + 1s);
  ledger.HeardOfFailure(true, start + 2s);
  EXPECT_EQ(ledger.SettledAt(), start + 4s);
  ledger.HeardOfFailure(false, start + 2s);
  EXPECT_EQ(ledger.SettledAt(), start);
}

TEST_F(LedgerTest, AFloodOfWarningsOrChildCrashesTakesBoundedRoom) {
  for (int i = 0; i < 100; ++i) {
    proto::Signal warning;
    warning.set_number(SIGUSR1);
    ledger.LauncherGotSignal(warning, start);
    proto::Process child;
    child.set_pid(1000 + i);
    child.mutable_fault();
    child.mutable_fault();
    ledger.Captured(0, child);
  }
  EXPECT_EQ(ledger.node().signals_size(), 1);
  ASSERT_EQ(ledger.rank(0).crashed_children_size(), 3);
  EXPECT_EQ(ledger.rank(0).crashed_children(2).pid(), 1099);
}

}  // namespace
}  // namespace rankwatch

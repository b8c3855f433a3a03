#include "progress/board.h"

#include <csignal>
#include <cstdlib>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "progress/own_record.h"
#include "progress/record.h"
#include "progress/step.h"

namespace rankwatch {
namespace {

TEST(ProgressBoardTest, KeepsTheStepOfARankThatWasKilled) {
  const ProgressBoard board = *ProgressBoard::Create(3);
  const std::string locator = board.Locator(2);
  EXPECT_EXIT(
      {
        setenv(RANKWATCH_PROGRESS_VARIABLE, locator.c_str(), 1);
        ReportStep(41);
        ReportStep(42);
        raise(SIGKILL);
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(board.Read(2)->step, 42);
  EXPECT_EQ(board.Read(1)->step, -1);
}

TEST(ProgressBoardTest, TheStopIsForTheStepAfterTheLastInWhichAnyRankAsked) {
  ProgressBoard board = *ProgressBoard::Create(2);
  const auto ask = [&](int rank, int64_t step) {
    EXPECT_EXIT(
        {
          setenv(RANKWATCH_PROGRESS_VARIABLE, board.Locator(rank).c_str(), 1);
          OwnRecord().polled_step = step;
          _exit(0);
        },
        testing::ExitedWithCode(0), "");
  };
  ask(0, 7);
  ask(1, 8);
  EXPECT_EQ(board.Read(0)->stop_step, RANKWATCH_NO_STOP);
  board.AnnounceStop();
  ask(1, 9);
  board.AnnounceStop();
  EXPECT_EQ(board.Read(0)->stop_step, 9);
  EXPECT_EQ(board.Read(1)->stop_step, 9);
}

TEST(ProgressBoardTest, AStagedFaultFiresAtItsStepAndNoEarlier) {
  ProgressBoard board = *ProgressBoard::Create(1);
  ASSERT_TRUE(board.StageFault(0, InjectedFault::kKill, 7).ok());
  const std::string locator = board.Locator(0);
  EXPECT_EXIT(
      {
        setenv(RANKWATCH_PROGRESS_VARIABLE, locator.c_str(), 1);
        for (int step = -1; step < 20; ++step) ReportStep(step);
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(board.Read(0)->step, 7);
}

TEST(ProgressBoardTest, ReportingIsHarmlessWithABadLocator) {
  const ProgressBoard board = *ProgressBoard::Create(1);
  for (const std::string& locator :
       {std::string("junk"), std::string("0:/dev/null"), "4096" + board.Locator(0)}) {
    EXPECT_EXIT(
        {
          setenv(RANKWATCH_PROGRESS_VARIABLE, locator.c_str(), 1);
          ReportStep(1);
          _exit(0);
        },
        testing::ExitedWithCode(0), "");
  }
}

}  // namespace
}  // namespace rankwatch

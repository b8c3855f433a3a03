#include "base/procfs.h"

#include <unistd.h>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(ProcfsTest, ReadsAStatLineWhoseNameImitatesItsFields) {
  const auto stat =
      ParseProcessStat("12 (a) R 1 (b) S 7 8 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0");
  ASSERT_TRUE(stat);
  EXPECT_EQ(stat->name, "a) R 1 (b");
  EXPECT_EQ(stat->state, 'S');
  EXPECT_EQ(stat->parent, 7);
  EXPECT_EQ(stat->session, 9);
  EXPECT_EQ(stat->start_time, 4242);
}

TEST(ProcfsTest, RefusesAShortLine) {
  EXPECT_FALSE(ParseProcessStat(""));
  EXPECT_FALSE(ParseProcessStat("12 (a) S 7"));
}

TEST(ProcfsTest, ReadsThisProcess) { EXPECT_EQ(ReadProcessStat(getpid())->parent, getppid()); }

TEST(ProcfsTest, FindsAFieldByItsWholeName) {
  constexpr char kStatus[] = "VmRSSx:\t1 kB\nVmRSS:\t  52 kB\nSigIgn:\t00ff";
  EXPECT_EQ(ProcField(kStatus, "VmRSS"), 52);
  EXPECT_EQ(ProcField(kStatus, "SigIgn", 16), 255);
  EXPECT_EQ(ProcField(kStatus, "Vm"), std::nullopt);
}

}  // namespace
}  // namespace rankwatch

#include "launcher/host/memory_meter.h"

#include "base/files.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class MemoryMeterTest : public testing::Test {
 protected:
  void Write(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    ASSERT_TRUE(WriteFileAtomically(root / name, text).ok());
  }

  const std::filesystem::path root =
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(MemoryMeterTest, Version2TakesTheNearestGroupThatCountsAndTheLowestLimit) {
  Write("proc/self/cgroup", "0::/slurm/job/step\n");
  Write("proc/self/mountinfo",
        "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw\n");
  Write("sys/fs/cgroup/slurm/job/step/cgroup.controllers", "cpu\n");
  Write("sys/fs/cgroup/slurm/job/memory.events", "oom 9\noom_kill 2\noom_group_kill 7\n");
  Write("sys/fs/cgroup/slurm/job/memory.stat", "anon 100\nfile 999\nshmem 20\n");
  Write("sys/fs/cgroup/slurm/job/memory.max", "max\n");
  Write("sys/fs/cgroup/slurm/memory.max", "4096\n");
  const MemoryMeter meter(root);
  EXPECT_EQ(meter.OomKills(), 2);
  EXPECT_EQ(meter.Used(), 120);
  EXPECT_EQ(meter.Limit(), 4096);
}

TEST_F(MemoryMeterTest, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  Write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/1\n0::/\n");
  Write("proc/self/mountinfo",
        "1 2 0:3 /docker/1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  Write("sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n");
  Write("sys/fs/cgroup/memory/memory.stat", "rss 1\nhierarchical_memory_limit 512\ntotal_rss 7\n");
  const MemoryMeter meter(root);
  EXPECT_EQ(meter.OomKills(), 3);
  EXPECT_EQ(meter.Used(), 7);
  EXPECT_EQ(meter.Limit(), 512);
}

TEST_F(MemoryMeterTest, WithoutAGroupItReadsTheHost) {
  Write("proc/self/cgroup", "0::/\n");
  Write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  Write("sys/fs/cgroup/cgroup.controllers", "memory\n");
  Write("proc/vmstat", "oom_kill 4\n");
  Write("proc/meminfo", "MemTotal: 8 kB\nMemAvailable: 6 kB\n");
  const MemoryMeter meter(root);
  EXPECT_EQ(meter.OomKills(), 4);
  EXPECT_EQ(meter.Used(), 2048);
  EXPECT_EQ(meter.Limit(), std::nullopt);
}

}  // namespace
}  // namespace rankwatch

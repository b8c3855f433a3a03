#include "signal/capture/capture.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/clock.h"
#include "base/files.h"
#include "base/procfs.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

// Each round reaches another depth, so a stack that is read after the release makes no sense.
[[gnu::noinline]] void Churn(unsigned depth) {
  volatile char filler[200] = {};
  if (depth > 0) Churn(depth - 1);
  filler[0] = filler[1];
}

class CaptureTest : public testing::TestWithParam<bool> {
 protected:
  CaptureTest() {
    Pipe ready = *MakePipe();
    child = fork();
    if (child == 0) {
      alarm(60);
      std::thread([] { pause(); }).detach();
      ready.write.Reset();
      for (unsigned round = 0;; ++round) Churn(round * 7919 % 150);
    }
    ready.write.Reset();
    char byte = 0;
    EXPECT_TRUE(Eventually([&] { return read(ready.read.get(), &byte, 1) == 0; }));
  }
  ~CaptureTest() override {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }

  static bool Eventually(const std::function<bool()>& condition) {
    for (const TimePoint deadline = Clock::now() + 30s; Clock::now() < deadline;) {
      if (condition()) return true;
      std::this_thread::sleep_for(1ms);
    }
    return false;
  }

  bool IsTraced() const { return ProcField(ReadProcFile(child, "status"), "TracerPid") != 0; }

  proto::Process CaptureChild() const {
    proto::CaptureRequest request;
    request.set_briefly(GetParam());
    request.add_targets()->set_pid(child);
    proto::Process process;
    Capture(request, [&](const proto::CapturedProcess& captured) {
      EXPECT_NE(IsTraced(), request.briefly());
      process = captured.process();
    });
    EXPECT_FALSE(IsTraced());
    return process;
  }

  pid_t child = 0;
};

TEST_P(CaptureTest, AStackThatKeepsChangingIsWhole) {
  for (int round = 0; round < 20; ++round) {
    const proto::Process process = CaptureChild();
    EXPECT_GT(process.paused_us(), 0);
    ASSERT_GE(process.threads_size(), 2);
    const proto::Thread& thread = process.threads(0);
    ASSERT_EQ(thread.tid(), child);
    EXPECT_EQ(thread.gap(), "");
    EXPECT_GT(thread.frames_size(), 5);
    for (const proto::Frame& frame : thread.frames()) {
      EXPECT_EQ(frame.source(), proto::Frame::UNWIND_TABLE);
    }
  }
}

TEST_P(CaptureTest, AStoppedProcessStaysStopped) {
  kill(child, SIGSTOP);
  ASSERT_EQ(waitpid(child, nullptr, WUNTRACED), child);
  const proto::Process before = CaptureChild();
  EXPECT_EQ(before.threads(0).state(), "T");
  ASSERT_TRUE(Eventually([&] { return ReadProcessStat(child)->state == 'T'; }));
  EXPECT_EQ(CaptureChild().threads(0).frames(0).pc(), before.threads(0).frames(0).pc());
}

INSTANTIATE_TEST_SUITE_P(Briefly, CaptureTest, testing::Bool());

}  // namespace
}  // namespace rankwatch

#include "device/cpu/cpu_device.h"

#include <future>
#include <latch>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

// tests/runtime/conformance.cc has what all devices share. This is about the halt.
class CpuDeviceTest : public testing::Test {
 protected:
  std::shared_ptr<Halt> halt = std::make_shared<Halt>();
  std::shared_ptr<Device> device = OpenCpuDevice(halt);
  Stream& stream = **device->CreateStream();
};

TEST_F(CpuDeviceTest, AWaitIsInterruptedWhileTheStreamIsStillBusy) {
  std::latch started(1);
  std::latch release(1);
  ASSERT_TRUE(stream.Enqueue([&] { started.count_down(), release.wait(); }).ok());
  bool ran_later_work = false;
  ASSERT_TRUE(stream.Enqueue([&] { ran_later_work = true; }).ok());
  std::future<absl::Status> waited = std::async([&] { return stream.Synchronize(); });
  started.wait();

  halt->Raise(FailureKind::kElsewhere, "first").IgnoreError();
  halt->Raise(FailureKind::kTimeout, "second").IgnoreError();
  halt->Settle("rank 3 crashed");
  EXPECT_EQ(waited.get(), absl::AbortedError("rank 3 crashed"));
  EXPECT_EQ(halt->failure().message, "first");

  release.count_down();
  EXPECT_TRUE(*device->AwaitIdle(1min));
  EXPECT_FALSE(ran_later_work);
}

TEST_F(CpuDeviceTest, TheDeviceIsReleasedOnceAndOnlyWhenTheProgramIsTold) {
  int releases = 0;
  halt->Raise(FailureKind::kElsewhere, "").IgnoreError();
  halt->Settle("cause", [&] { ++releases; });
  EXPECT_EQ(releases, 0);
  EXPECT_TRUE(absl::IsAborted(device->Allocate(1).status()));
  EXPECT_TRUE(absl::IsAborted(stream.Query().status()));
  EXPECT_EQ(releases, 1);
}

TEST_F(CpuDeviceTest, ABufferMayOutliveItsDevice) {
  const Buffer buffer = *device->Allocate(8);
  device->Close();
  device.reset();
  *buffer.data<int64_t>() = 5;
  EXPECT_EQ(*buffer.data<int64_t>(), 5);
}

}  // namespace
}  // namespace rankwatch

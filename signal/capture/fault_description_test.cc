#include "signal/capture/fault_description.h"

#include <csignal>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

std::string DescribeWrite(uint64_t address, uint64_t stack_pointer) {
  const MemoryMap map(
      "7f0000000000-7f0000001000 ---p 00000000 00:00 0\n"
      "7f0000001000-7f0000801000 rw-p 00000000 00:00 0\n");
  Registers registers = {};
  registers[REG_RSP] = stack_pointer;
  registers[REG_TRAPNO] = 14;
  registers[REG_ERR] = 2;
  proto::FaultSnapshot snapshot;
  snapshot.mutable_signal()->set_number(SIGSEGV);
  snapshot.mutable_signal()->set_code(SEGV_MAPERR);
  snapshot.set_address(address);
  snapshot.mutable_registers()->Assign(registers.begin(), registers.end());
  return DescribeFault(snapshot, map).description();
}

TEST(FaultDescriptionTest, LeavingTheStackAtItsLowEndIsAnOverflow) {
  EXPECT_EQ(DescribeWrite(0x7f0000000ff8, 0x7f0000001000), "stack overflow");  // A push.
  EXPECT_EQ(DescribeWrite(0x7f0000000f10, 0x7f0000000f00), "stack overflow");
  EXPECT_EQ(DescribeWrite(0x7effffe00000, 0x7effffe00000), "stack overflow");  // Past the guard.
}

TEST(FaultDescriptionTest, OtherFaultsNearTheStackAreNot) {
  EXPECT_EQ(DescribeWrite(0x7f0000801000, 0x7f0000800f00),
            "write to unmapped address 0x7f0000801000");
  EXPECT_EQ(DescribeWrite(0x7f0000000ff8, 0x7f0000800000),
            "write to protected address 0x7f0000000ff8");
  EXPECT_EQ(DescribeWrite(0x41414141, 0x41414141), "write to unmapped address 0x41414141");
}

}  // namespace
}  // namespace rankwatch

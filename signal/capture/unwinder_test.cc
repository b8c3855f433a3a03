#include "signal/capture/unwinder.h"

#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/procfs.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class UnwinderTest : public testing::Test {
 protected:
  const MemoryMap map{ReadProcFile(getpid(), "maps")};
};

[[gnu::noinline]] RawStack UnwindHere(Unwinder& unwinder, uint64_t& return_address) {
  return_address = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  ucontext_t context = {};
  getcontext(&context);
  Registers registers;
  std::ranges::copy(context.uc_mcontext.gregs, registers.begin());
  return unwinder.Unwind(registers);
}

TEST_F(UnwinderTest, FollowsALiveStackToItsEnd) {
  Memory memory = *Memory::OfProcess(getpid(), map);
  LoadedModules modules(map, memory);
  Unwinder unwinder(map, memory, modules);
  uint64_t return_address = 0;
  const RawStack stack = UnwindHere(unwinder, return_address);
  ASSERT_GT(stack.frames.size(), 3);
  EXPECT_EQ(stack.frames[1].pc, return_address);
  EXPECT_EQ(stack.frames[1].lookup_pc, return_address - 1);
  EXPECT_EQ(stack.gap, "");
  EXPECT_EQ(modules.Find(return_address)->build_id.size(), 40);
}

TEST_F(UnwinderTest, GarbageGivesOnlyFramesInCodeAndABoundedStack) {
  const Mapping stack = *std::ranges::find(map.mappings(), "[stack]", &Mapping::path);
  const Mapping code = *map.Find(reinterpret_cast<uintptr_t>(&UnwindHere));
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  const auto within = [&](const Mapping& m) { return m.start + random() % (m.end - m.start); };
  for (int round = 0; round < 200; ++round) {
    std::vector<uint64_t> words(1024);
    for (uint64_t& word : words) {
      word = random() % 3 == 0 ? within(code) : random() % 2 == 0 ? within(stack) : random();
    }
    Memory memory = Memory::OfSnapshot(
        stack.start, std::string(reinterpret_cast<char*>(words.data()), words.size() * 8), map);
    LoadedModules modules(map, memory);
    Registers registers = {};
    registers[REG_RIP] = within(code);
    registers[REG_RSP] = stack.start;
    registers[REG_RBP] = stack.start + random() % 4096;
    const RawStack result = Unwinder(map, memory, modules).Unwind(registers);
    ASSERT_LE(result.frames.size(), 250);
    for (const RawFrame& frame : result.frames) ASSERT_TRUE(map.IsExecutable(frame.lookup_pc));
  }
}

}  // namespace
}  // namespace rankwatch

#include "signal/capture/python_stacks.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/text.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;

constexpr uint64_t kBase = 0x10000;
constexpr uint64_t kCodeType = kBase + 8;
constexpr uint64_t kThread = kBase + 16;

// Mostly pointers into itself, so that walks go far and run in circles.
Memory Garbage(std::mt19937_64& random) {
  std::array<uint64_t, Memory::kPageBytes / 8> words = {};
  for (uint64_t& word : words) {
    const uint64_t choices[] = {kCodeType, kCodeType, kThread, random(), random() % 64};
    word = random() % 2 == 0 ? kBase + random() % words.size() * 8 : choices[random() % 5];
  }
  return Memory([words](uint64_t address, Memory::Page& page) {
    std::memcpy(page.data(), words.data(), page.size());
    return address == kBase;
  });
}

TEST(PythonStacksTest, GarbageGivesBoundedStacksOfValidText) {
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  size_t frames = 0;
  for (int round = 0; round < 8000; ++round) {
    const PythonRuntime runtime = {*FixedPythonLayout(9 + round % 4), kBase, kCodeType, {0, 2}};
    Memory memory = Garbage(random);
    const PythonStack stack = PythonStacks(runtime, memory).Read(1, kThread);
    ASSERT_LE(stack.frames.size(), 350);
    frames += stack.frames.size();
    for (const PythonFrame& frame : stack.frames) {
      ASSERT_EQ(frame.call.function(), ToValidUtf8(frame.call.function()));
      ASSERT_GE(frame.call.line(), 0);
    }
    RawStack native = {.frames = std::vector<RawFrame>(1 + random() % 8)};
    for (RawFrame& frame : native.frames) {
      frame = {.lookup_pc = random() % 4, .sp = kBase + random() % 4096};
    }
    if (native.frames.size() > 2) native.frames[2].omitted_before = round % 3;
    const std::vector<size_t> places = PlacePythonFrames(runtime, stack, native);
    ASSERT_EQ(places.size(), stack.frames.size());
    ASSERT_TRUE(std::ranges::is_sorted(places));
    ASSERT_TRUE(places.empty() || places.back() < native.frames.size());
  }
  EXPECT_GT(frames, 20);
}

TEST(PythonStacksTest, PlacesFramesByAddressAndTheRestAtTheEnd) {
  const RawStack native = {.frames = {{.sp = 9000}, {.sp = 100}, {.sp = 200}, {.sp = 300}}};
  const PythonStack python = {.frames = {{.anchor = 150}, {.anchor = 150}, {.anchor = 200}, {}}};
  EXPECT_THAT(PlacePythonFrames({.layout = {.minor = 12}}, python, native),
              ElementsAre(1, 1, 2, 3));
}

TEST(PythonStacksTest, CountsEvaluatorsIn39AndDoesNotGuess) {
  const PythonRuntime runtime = {.layout = {.minor = 9}, .evaluator = {50, 10}};
  const RawStack native = {.frames = {{.lookup_pc = 7, .sp = 0},
                                      {.lookup_pc = 55, .sp = 16},
                                      {.lookup_pc = 99, .sp = 116},
                                      {.lookup_pc = 8, .sp = 216}}};
  const auto place = [&](size_t count) {
    return PlacePythonFrames(runtime, {.frames = std::vector<PythonFrame>(count)}, native);
  };
  EXPECT_THAT(place(1), ElementsAre(1));
  EXPECT_THAT(place(2), ElementsAre(1, 2));
  EXPECT_THAT(place(3), ElementsAre(3, 3, 3));
}

}  // namespace
}  // namespace rankwatch

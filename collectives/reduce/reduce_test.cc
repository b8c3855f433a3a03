#include "collectives/reduce/reduce.h"

#include <cmath>
#include <random>

#include "collectives/reference.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

std::string RandomInput(DataType type, size_t count, std::mt19937& random) {
  const bool is_float = type <= DataType::kBF16;
  std::string input;
  while (input.size() < count * SizeOf(type)) {
    input += is_float ? EncodeElement(type, std::normal_distribution(0.0, 10.0)(random))
                      : std::string(1, static_cast<char>(random()));
  }
  return input;
}

std::string RunKernel(const ReduceKernel& kernel, std::vector<std::string> inputs, DataType type,
                      Reduction reduction) {
  std::vector<const void*> pointers;
  pointers.reserve(inputs.size());
  for (const std::string& input : inputs) pointers.push_back(input.data());
  const int ranks = static_cast<int>(inputs.size());
  kernel.run({inputs.back().data(), pointers.data(), ranks, inputs[0].size() / SizeOf(type), type,
              reduction, ranks});
  return inputs.back();
}

class ReduceTest : public testing::TestWithParam<ReduceKernel> {};

TEST_P(ReduceTest, GivesTheBitsOfTheReferenceForAnyLength) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (int trial = 0; trial < 20 * kDataTypeCount * kReductionCount; ++trial) {
    const auto type = static_cast<DataType>(trial % kDataTypeCount);
    const auto reduction = static_cast<Reduction>(trial % kReductionCount);
    const size_t count = random() % 600;
    std::vector<std::string> inputs(1 + random() % 9);
    for (std::string& input : inputs) input = RandomInput(type, count, random);
    ASSERT_EQ(RunKernel(GetParam(), inputs, type, reduction),
              ReferenceReduce(inputs, type, reduction))
        << count << " " << NameOf(type) << " " << NameOf(reduction);
  }
}

TEST_P(ReduceTest, RoundsHalfPrecisionOnceAndToEven) {
  const auto sum = [&](DataType type, std::initializer_list<double> values) {
    std::vector<std::string> inputs;
    for (const double value : values) inputs.push_back(EncodeElement(type, value));
    return RunKernel(GetParam(), inputs, type, Reduction::kSum);
  };
  EXPECT_EQ(sum(DataType::kBF16, {256, 1}), "\x80\x43");
  EXPECT_EQ(sum(DataType::kBF16, {256, 1, 1}), "\x81\x43");
  EXPECT_EQ(sum(DataType::kBF16, {256, 3}), "\x82\x43");
  EXPECT_EQ(sum(DataType::kF16, {2048, 1, 1}), "\x01\x68");
  EXPECT_EQ(sum(DataType::kBF16, {INFINITY, -INFINITY}), "\xc0\xff");
}

TEST_P(ReduceTest, AveragesBytesOverMoreRanksThanAByteCanCount) {
  EXPECT_EQ(RunKernel(GetParam(), std::vector<std::string>(256, "\x03"), DataType::kU8,
                      Reduction::kAverage),
            std::string(1, '\0'));
}

INSTANTIATE_TEST_SUITE_P(ThisProcessor, ReduceTest, testing::ValuesIn(UsableReduceKernels()));

}  // namespace
}  // namespace rankwatch

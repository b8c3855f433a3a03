#include "runtime/training/safetensors.h"

#include "base/files.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

std::string Written() {
  const std::string path = testing::TempDir() + "sample.safetensors";
  const TensorFile file = {
      .metadata = {{"note", "a \"b\"\n\\ é"}},
      .tensors = {{"a", {"F32", {1, 3}, "twelve bytes"}}, {"b", {"I64", {}, "8 bytes!"}}}};
  EXPECT_TRUE(WriteTensorFile(path, file).ok());
  return *ReadFile(path, 1000);
}

TEST(SafetensorsTest, ReadsWhatItWroteWithEachTensorAligned) {
  const std::string bytes = Written();
  const TensorFile file = *ParseTensorFile(bytes);
  EXPECT_EQ(file.metadata, (std::map<std::string, std::string>{{"note", "a \"b\"\n\\ é"}}));
  EXPECT_EQ(file.tensors.at("a").bytes, "twelve bytes");
  EXPECT_EQ(file.tensors.at("a").shape, (std::vector<int64_t>{1, 3}));
  EXPECT_EQ((file.tensors.at("b").bytes.data() - bytes.data()) % 8, 0);
}

TEST(SafetensorsTest, NoticesEveryCutAndEveryFlippedBit) {
  const std::string bytes = Written();
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    ASSERT_TRUE(absl::IsDataLoss(ParseTensorFile(damaged).status())) << bit;
    ASSERT_TRUE(absl::IsDataLoss(ParseTensorFile(bytes.substr(0, bit / 8)).status())) << bit;
  }
}

}  // namespace
}  // namespace rankwatch

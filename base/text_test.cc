#include "base/text.h"

#include <csignal>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(TextTest, KeepsValidUtf8AndSpellsOutTheRest) {
  EXPECT_EQ(ToValidUtf8("größe 日本 🙂\n"), "größe 日本 🙂\n");
  EXPECT_EQ(ToValidUtf8("\xff"), "\\xff");
  EXPECT_EQ(ToValidUtf8("\xe6\x97"), "\\xe6\\x97");           // Cut short.
  EXPECT_EQ(ToValidUtf8("\xc0\xaf"), "\\xc0\\xaf");           // Overlong.
  EXPECT_EQ(ToValidUtf8("\xed\xa0\x80"), "\\xed\\xa0\\x80");  // A surrogate.
}

TEST(TextTest, PrintableTextHasNoControls) {
  EXPECT_EQ(ToPrintable("a\tb\x1b[2J\r\n\u009b"), "a\tb\\x1b[2J\\x0d\\x0a\\xc2\\x9b");
}

TEST(TextTest, AnyBytesBecomeStableTextThatCanBeCutAnywhere) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 24, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string text = ToPrintable(bytes + "é");
    ASSERT_EQ(ToPrintable(text), text);
    const size_t limit = 1 + random() % 30;
    const std::string cut = Ellipsize(text, limit);
    ASSERT_EQ(ToValidUtf8(cut), cut);
    ASSERT_EQ(CountCharacters(cut), std::min(limit, CountCharacters(text)));
  }
}

TEST(TextTest, FormatsRanksAsRanges) {
  EXPECT_EQ(FormatRanks({2}), "rank 2");
  EXPECT_EQ(FormatRanks({3, 0, 1}), "ranks 0-1,3");
  EXPECT_EQ(FormatRanks({0, 2, 4, 5, 7}, 2), "ranks 0,2 and 3 more");
}

TEST(TextTest, FormatsSizes) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(FormatBytes(uint64_t{3} << 40), "3.0 TiB");
}

TEST(TextTest, NamesSignals) {
  EXPECT_EQ(SignalName(SIGSYS), "SIGSYS");
  EXPECT_EQ(SignalName(40), "signal 40");
  EXPECT_EQ(SignalNumber("SIGUSR2"), SIGUSR2);
  EXPECT_EQ(SignalNumber("USR2"), 0);
}

}  // namespace
}  // namespace rankwatch

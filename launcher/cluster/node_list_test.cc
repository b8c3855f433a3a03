#include "launcher/cluster/node_list.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;

TEST(NodeListTest, ExpandsWhatSlurmCompresses) {
  EXPECT_THAT(*ExpandNodeList("gpu[08-10,12],login"),
              ElementsAre("gpu08", "gpu09", "gpu10", "gpu12", "login"));
  EXPECT_THAT(*ExpandNodeList("r[1-2]-n[9-10].ib"),
              ElementsAre("r1-n9.ib", "r1-n10.ib", "r2-n9.ib", "r2-n10.ib"));
  EXPECT_EQ(ExpandNodeList("n[1-65536]")->size(), kMaxNodes);
}

TEST(NodeListTest, RefusesWhatIsMalformedOrHuge) {
  for (const char* list : {"", "a,", ",a", "a[", "a]", "a[]", "a[1,]", "a[2-1]", "a[1-]", "a[[1]]",
                           "a[+1]", "a[1-2-3]", "a b", "a[99999999999999999999]"}) {
    EXPECT_FALSE(ExpandNodeList(list).ok()) << list;
  }
  for (const char* list : {"n[0-65536]", "n[1-999999999999]", "a[1-999]b[1-999]", "n[1-65536],m"}) {
    EXPECT_THAT(ExpandNodeList(list).status().message(), HasSubstr("more than 65536")) << list;
  }
  EXPECT_THAT(ExpandNodeList(std::string(256, 'a')).status().message(), HasSubstr("longer"));
}

// Picks some nodes of one family, adds their names, and returns them compressed.
std::string RandomFamily(std::mt19937& random, std::vector<std::string>& names) {
  const std::string prefix = absl::StrCat("rack", random() % 20, "-n");
  const int width = static_cast<int>(random() % 5);
  const auto spell = [&](size_t number) { return absl::StrFormat("%0*d", width, number); };
  std::vector<std::string> ranges(1 + random() % 4);
  for (std::string& range : ranges) {
    const size_t first = random() % 120;
    const size_t last = first + random() % 15;
    for (size_t number = first; number <= last; ++number) names.push_back(prefix + spell(number));
    range = first == last ? spell(first) : spell(first) + "-" + spell(last);
  }
  return absl::StrCat(prefix, "[", absl::StrJoin(ranges, ","), "]");
}

TEST(NodeListTest, UndoesAnyCompressionAndSurvivesDamage) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<std::string> names;
    std::vector<std::string> families(1 + random() % 3);
    for (std::string& family : families) family = RandomFamily(random, names);
    std::string list = absl::StrJoin(families, ",");
    ASSERT_EQ(ExpandNodeList(list).value_or(std::vector<std::string>()), names) << list;

    constexpr std::string_view kDamage = "[],- x";
    list[random() % list.size()] = kDamage[random() % kDamage.size()];
    if (const auto damaged = ExpandNodeList(list); damaged.ok()) {
      ASSERT_THAT(absl::StrJoin(*damaged, " "), MatchesRegex("[-a-z0-9]+( [-a-z0-9]+)*")) << list;
    }
  }
}

}  // namespace
}  // namespace rankwatch

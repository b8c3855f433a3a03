#include "report/render/short_report.h"

#include <algorithm>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/testing.h"
#include "report/verdict/verdict.h"

namespace rankwatch {
namespace {

TEST(ShortReportTest, ShowsTheCulpritsLastStdoutOnce) {
  auto report = ParseText<proto::Report>(R"pb(
    nodes {
      ranks {
        stdout_tail: "loading shard 7"
        exception { type: "KeyError" }
      }
    }
    verdict { first_rank: 0 }
  )pb");
  EXPECT_THAT(RenderShortReport(report, {}),
              testing::HasSubstr("last stdout of rank 0: loading shard 7"));
  report.mutable_verdict()->add_evidence("rank 0 last wrote: loading shard 7");
  EXPECT_THAT(RenderShortReport(report, {}), testing::Not(testing::HasSubstr("last stdout")));
}

TEST(ShortReportTest, FitsOneScreenWhenAThousandRanksAllDiffer) {
  proto::Report report;
  proto::Node& node = *report.add_nodes();
  for (int number = 0; number < 1024; ++number) {
    node.add_gaps("a gap");
    proto::Rank& rank = *node.add_ranks();
    rank.set_rank(number);
    rank.set_pid(1 + number);
    rank.mutable_ending()->set_exit_code(1 + number % 100);
    number % 2 == 0 ? rank.set_failed_at_ms(number) : rank.set_stopped_at_ms(2000);
    proto::Thread& thread = *rank.mutable_process()->add_threads();
    for (int depth = 0; depth < 40; ++depth) {
      thread.add_frames()->add_symbols()->set_function(std::to_string(number * 40 + depth));
      rank.add_stderr_tail(std::string(500, 'x') + "\n\n");
    }
  }
  *report.mutable_verdict() = Decide(report);
  EXPECT_LE(std::ranges::count(RenderShortReport(report, {.full_report_path = "p"}), '\n'), 40);
}

TEST(ShortReportTest, UsesColourOnlyOnRequestAndNeverTheReportsOwn) {
  const auto report = ParseText<proto::Report>(R"(verdict { kind: EXIT summary: 'a\033[2Jb' })");
  EXPECT_EQ(RenderShortReport(report, {}), "rankwatch: a\\x1b[2Jb\n");
  EXPECT_EQ(RenderShortReport(report, {.colour = true}),
            "\x1b[1;31mrankwatch: a\\x1b[2Jb\x1b[0m\n");
}

}  // namespace
}  // namespace rankwatch

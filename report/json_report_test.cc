#include "report/json_report.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(JsonReportTest, AlwaysWritesTheFieldsOfTheContract) {
  proto::Report report;
  report.set_format_version(kReportFormatVersion);
  report.mutable_verdict()->set_kind(proto::Verdict::STOPPED);
  const std::string json = *RenderJson(report);
  for (const char* field : {R"("format_version": 1)", R"("kind": "STOPPED")", R"("ranks": [])",
                            R"("summary": "")", R"("evidence": [])", R"("advice": [])"}) {
    EXPECT_THAT(json, testing::HasSubstr(field));
  }
}

TEST(JsonReportTest, SkipsAByteOrderMarkAndFieldsFromLaterReleases) {
  const auto report = ParseJsonReport(
      "\xEF\xBB\xBF{\"format_version\": 1, \"new\": [1], \"verdict\": {\"ranks\": [2]}}");
  ASSERT_TRUE(report.ok()) << report.status();
  EXPECT_THAT(report->verdict().ranks(), testing::ElementsAre(2));
}

TEST(JsonReportTest, RefusesOtherJson) { EXPECT_FALSE(ParseJsonReport("{\"name\": 1}").ok()); }

}  // namespace
}  // namespace rankwatch

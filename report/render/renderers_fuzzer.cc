// Takes a report.json through to every format. Few mutations of JSON are JSON, so an input that
// does not start with "{" is instead a recipe for a report, which any bytes are.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "re2/re2.h"
#include "report/render/full_report.h"
#include "report/render/html_report.h"
#include "report/render/markdown_report.h"
#include "report/render/short_report.h"
#include "report/render/status_text.h"
#include "report/storage/json_report.h"
#include "report/verdict/repeated_ranks.h"
#include "report/verdict/verdict.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// Each step is a field's number and its value. A number that the message lacks ends the message.
class Recipe {
 public:
  explicit Recipe(std::string_view bytes) : bytes_(bytes) {}

  void Fill(Message& message) {
    while (const FieldDescriptor* field = message.GetDescriptor()->FindFieldByNumber(Byte() % 32)) {
      Add(message, field);
    }
  }

  bool has_extreme_numbers() const { return has_extreme_numbers_; }

 private:
  uint8_t Byte() {
    if (bytes_.empty()) return 0;
    const char byte = bytes_.front();
    bytes_.remove_prefix(1);
    return byte;
  }

  int64_t Number() {
    constexpr auto kExtremes =
        std::to_array<int64_t>({-1, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX});
    const size_t byte = Byte();
    if (255 - byte >= kExtremes.size()) return static_cast<int64_t>(byte);
    has_extreme_numbers_ = true;
    return kExtremes[255 - byte];
  }

  std::string Text() {
    constexpr auto kWords = std::to_array<std::string_view>(
        {"\"'></pre><x y=z>&\x1b[2J\xC2\x9B\xE2\x80\xAE\xE2\x81\xA6\r\n```\n[a](b)", "````",
         "world", "/lib/libc.so.6", "/bin/python3",
         "/site-packages/torch/distributed/distributed_c10d.py", "/train.py",
         "std::function<void ()>::operator()() const", "ncclAllReduce", "_start",
         "cuStreamSynchronize", "Connection reset by peer", "wait timeout after 1", "CUDA error"});
    const size_t byte = Byte();
    if (byte >= 32) return std::string(kWords[byte % kWords.size()]);
    const std::string_view text = bytes_.substr(0, byte);
    bytes_.remove_prefix(text.size());
    return ToValidUtf8(text);
  }

  void Add(Message& message, const FieldDescriptor* field) {
    const Reflection& reflection = *message.GetReflection();
    const auto put = [&](auto add, auto set, auto value) {
      (reflection.*(field->is_repeated() ? add : set))(&message, field, value);
    };
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Fill(field->is_repeated() ? *reflection.AddMessage(&message, field)
                                         : *reflection.MutableMessage(&message, field));
      case FieldDescriptor::CPPTYPE_STRING:
        return field->is_repeated() ? reflection.AddString(&message, field, Text())
                                    : reflection.SetString(&message, field, Text());
      case FieldDescriptor::CPPTYPE_BOOL:
        return reflection.SetBool(&message, field, true);
      case FieldDescriptor::CPPTYPE_ENUM:
        return reflection.SetEnumValue(&message, field, static_cast<int>(Number()));
      case FieldDescriptor::CPPTYPE_INT32:
        return put(&Reflection::AddInt32, &Reflection::SetInt32, static_cast<int32_t>(Number()));
      case FieldDescriptor::CPPTYPE_UINT32:
        return put(&Reflection::AddUInt32, &Reflection::SetUInt32, static_cast<uint32_t>(Number()));
      case FieldDescriptor::CPPTYPE_INT64:
        return put(&Reflection::AddInt64, &Reflection::SetInt64, Number());
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return put(&Reflection::AddDouble, &Reflection::SetDouble, static_cast<double>(Number()));
      default:
        return put(&Reflection::AddUInt64, &Reflection::SetUInt64, static_cast<uint64_t>(Number()));
    }
  }

  std::string_view bytes_;
  bool has_extreme_numbers_ = false;
};

void CheckPrintable(std::string_view text) {
  for (const std::string_view line : absl::StrSplit(text, '\n')) CHECK_EQ(line, ToPrintable(line));
}

// Outside the fences, every line is one of ours.
void CheckMarkdown(std::string_view text) {
  static const LazyRE2 kOurs = {
      R"(|### rankwatch: `[A-Z_]*`(, ranks? [-\d,]+( and \d+ more)?)?|\*\*Job and hosts\*\*|)"
      R"(<details><summary>[\w :]+</summary>|</details>)"};
  CheckPrintable(text);
  CHECK_LT(text.size(), 65536u);
  std::string_view fence;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (!fence.empty()) {
      CHECK(line == fence || !absl::StrContains(line, fence));
      if (line == fence) fence = {};
    } else if (line.starts_with("```")) {
      fence = line.substr(0, line.find_first_not_of('`'));
    } else {
      CHECK(RE2::FullMatch(line, *kOurs)) << line;
    }
  }
  CHECK(fence.empty());
}

// Every tag is one of ours, with our attributes, and is closed in order.
void CheckHtml(std::string_view html) {
  static const LazyRE2 kTag = {
      "<(/?)(b|body|code|dd|details|div|dl|dt|figcaption|figure|h[123]|header|i|li|ol|p|path|"
      "polyline|pre|section|span|summary|svg|table|td|th|time|title|tr|ul)"
      R"((?: open| title="[^"<>]*"|)"
      R"( (?:class|d|points|preserveAspectRatio|role|title|viewBox)=(?:\w+|"[-\w .,()]*"))*(/?)>)"};
  CheckPrintable(html);
  CHECK_EQ(std::ranges::count(html.substr(0, html.find("<style>")), '<'), 8);
  html = html.substr(html.find("<body>"));
  std::vector<std::string_view> open;
  do {
    html.remove_prefix(html.find_first_of("<>\""));
    std::string_view closes;
    std::string_view name;
    std::string_view is_empty;
    CHECK(RE2::Consume(&html, *kTag, &closes, &name, &is_empty)) << html.substr(0, 200);
    if (!closes.empty()) {
      CHECK_EQ(name, open.back());
      open.pop_back();
    } else if (is_empty.empty() && name != "tr") {  // HTML closes a row by itself.
      open.push_back(name);
    }
  } while (!open.empty());
  CHECK_EQ(html, "</html>\n");
}

void CheckEveryFormat(std::string_view json) {
  const absl::StatusOr<proto::Report> report = ParseJsonReport(json);
  if (!report.ok()) return;
  CHECK_LE(std::ranges::count(RenderShortReport(*report, {.full_report_path = "p"}), '\n'), 40);
  CheckPrintable(RenderFullReport(*report));
  CheckMarkdown(RenderMarkdownReport(*report));
  CheckHtml(RenderHtmlReport(*report));
  const absl::StatusOr<std::string> again = RenderJson(*report);
  CHECK_OK(again);
  CheckPrintable(*again);
  CHECK(!absl::StrContains(*again, '<'));
}

}  // namespace

void Fuzz(std::string_view input) {
  if (input.starts_with('{')) return CheckEveryFormat(input);
  Recipe recipe(input);
  proto::Report report;
  recipe.Fill(report);
  report.set_format_version(kReportFormatVersion);
  // Evidence and surveys, unlike a stored report, come from our own agents.
  if (!report.has_verdict() && !recipe.has_extreme_numbers()) {
    DropRepeatedRanks(report);
    CheckPrintable(RenderStatus(report));
    *report.mutable_verdict() = Decide(report);
    CHECK_EQ(report.verdict().kind() == proto::Verdict::NONE, report.verdict().summary().empty());
    CHECK_EQ(report.verdict().kind() == proto::Verdict::NONE, report.verdict().exit_status() == 0);
  }
  CheckEveryFormat(*RenderJson(report));
}

}  // namespace rankwatch

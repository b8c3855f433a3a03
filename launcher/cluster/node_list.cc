#include "launcher/cluster/node_list.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"

namespace rankwatch {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMaxNameBytes = 255;
constexpr size_t kMaxDigits = 18;

absl::Status TooMany() {
  return absl::InvalidArgumentError(absl::StrCat("it names more than ", kMaxNodes, " nodes"));
}

bool ParseDigits(std::string_view text, uint64_t& number) {
  return text.size() <= kMaxDigits && std::ranges::all_of(text, absl::ascii_isdigit) &&
         absl::SimpleAtoi(text, &number);
}

// "08-10,12". The first number of a range gives the width.
absl::StatusOr<Names> ExpandRanges(std::string_view ranges) {
  Names numbers;
  for (const std::string_view range : absl::StrSplit(ranges, ',')) {
    const size_t dash = range.find('-');
    const std::string_view from = range.substr(0, dash);
    const std::string_view to = dash == std::string_view::npos ? from : range.substr(dash + 1);
    uint64_t first = 0;
    uint64_t last = 0;
    if (!ParseDigits(from, first) || !ParseDigits(to, last) || last < first) {
      return absl::InvalidArgumentError("brackets must hold numbers and rising ranges");
    }
    if (numbers.size() + (last - first) >= kMaxNodes) return TooMany();
    for (uint64_t number = first; number <= last; ++number) {
      numbers.push_back(absl::StrFormat("%0*d", static_cast<int>(from.size()), number));
    }
  }
  return numbers;
}

// Takes one pair of brackets, or a stretch of plain text, off the front of `rest`.
absl::StatusOr<Names> TakePart(std::string_view& rest) {
  if (absl::ConsumePrefix(&rest, "[")) {
    const size_t end = rest.find(']');
    if (end == std::string_view::npos) return absl::InvalidArgumentError("a [ is not closed");
    return ExpandRanges(std::exchange(rest, rest.substr(end + 1)).substr(0, end));
  }
  const size_t end =
      std::ranges::find_if_not(
          rest, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; }) -
      rest.begin();
  if (end == 0) return absl::InvalidArgumentError("a name is empty, or is no host name");
  return Names{std::string(std::exchange(rest, rest.substr(end)).substr(0, end))};
}

// Takes all up to the next comma outside brackets.
absl::StatusOr<Names> TakePattern(std::string_view& rest) {
  Names names = {""};
  do {
    RW_ASSIGN_OR_RETURN(const Names parts, TakePart(rest));
    if (names.size() * parts.size() > kMaxNodes) return TooMany();
    Names longer;
    longer.reserve(names.size() * parts.size());
    for (const std::string& name : names) {
      for (const std::string& part : parts) {
        if (name.size() + part.size() > kMaxNameBytes) {
          return absl::InvalidArgumentError(
              absl::StrCat("a name is longer than ", kMaxNameBytes, " bytes"));
        }
        longer.push_back(name + part);
      }
    }
    names = std::move(longer);
  } while (!rest.empty() && !rest.starts_with(','));
  return names;
}

}  // namespace

absl::StatusOr<Names> ExpandNodeList(std::string_view list) {
  Names all;
  do {
    RW_ASSIGN_OR_RETURN(const Names names, TakePattern(list));
    if (all.size() + names.size() > kMaxNodes) return TooMany();
    all.insert(all.end(), names.begin(), names.end());
  } while (absl::ConsumePrefix(&list, ","));
  return all;
}

}  // namespace rankwatch

#include "signal/capture/memory_map.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace rankwatch {
namespace {

// START-END PERMISSIONS OFFSET DEVICE INODE PATH
std::optional<Mapping> ParseLine(std::string_view line) {
  const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(' ', 5));
  if (fields.size() < 5 || fields[1].size() != 4) return std::nullopt;
  const std::pair<std::string_view, std::string_view> range = absl::StrSplit(fields[0], '-');
  Mapping mapping = {.readable = fields[1][0] == 'r',
                     .writable = fields[1][1] == 'w',
                     .executable = fields[1][2] == 'x'};
  if (!absl::SimpleHexAtoi(range.first, &mapping.start) ||
      !absl::SimpleHexAtoi(range.second, &mapping.end) ||
      !absl::SimpleHexAtoi(fields[2], &mapping.file_offset) || mapping.start >= mapping.end) {
    return std::nullopt;
  }
  std::string_view path = fields.size() > 5 ? absl::StripLeadingAsciiWhitespace(fields[5]) : "";
  mapping.deleted = absl::ConsumeSuffix(&path, " (deleted)");
  mapping.path = path;
  return mapping;
}

}  // namespace

MemoryMap::MemoryMap(std::string_view text) {
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    std::optional<Mapping> mapping = ParseLine(line);
    if (mapping && (mappings_.empty() || mappings_.back().end <= mapping->start)) {
      mappings_.push_back(*std::move(mapping));
    }
  }
}

const Mapping* MemoryMap::FindAtOrAbove(uint64_t address) const {
  const auto found = std::ranges::upper_bound(mappings_, address, {}, &Mapping::end);
  return found == mappings_.end() ? nullptr : &*found;
}

const Mapping* MemoryMap::Find(uint64_t address) const {
  const Mapping* mapping = FindAtOrAbove(address);
  return mapping != nullptr && mapping->start <= address ? mapping : nullptr;
}

bool MemoryMap::IsExecutable(uint64_t address) const {
  const Mapping* mapping = Find(address);
  return mapping != nullptr && mapping->executable;
}

}  // namespace rankwatch

#include "base/procfs.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/unique_fd.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxProcFileBytes = size_t{16} << 20;

std::optional<uint64_t> LeadingNumber(std::string_view text, int base = 10) {
  uint64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value, base).ec != std::errc()) {
    return std::nullopt;
  }
  return value;
}

pid_t LeadingPid(std::string_view text) {
  return static_cast<pid_t>(LeadingNumber(text).value_or(0));
}

}  // namespace

std::string ReadProcFile(pid_t pid, std::string_view name) {
  const std::string path = "/proc/" + std::to_string(pid) + "/" + std::string(name);
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string contents;
  while (fd.valid() && contents.size() < kMaxProcFileBytes) {
    char buffer[4096];
    const ssize_t size = read(fd.get(), buffer, sizeof(buffer));
    if (size <= 0) break;
    contents.append(buffer, size);
  }
  return contents;
}

std::optional<uint64_t> ProcField(std::string_view contents, std::string_view key, int base) {
  while (!contents.empty()) {
    std::string_view line = contents.substr(0, contents.find('\n'));
    contents.remove_prefix(std::min(line.size() + 1, contents.size()));
    if (line.starts_with(key) && line.substr(key.size()).starts_with(':')) {
      line.remove_prefix(std::min(line.find_first_not_of(" \t", key.size() + 1), line.size()));
      return LeadingNumber(line, base);
    }
  }
  return std::nullopt;
}

std::vector<pid_t> ListNumberedEntries(const std::string& folder) {
  std::vector<pid_t> numbers;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(folder.c_str()), closedir);
  if (!directory) return numbers;
  while (const dirent* entry = readdir(directory.get())) {
    if (const pid_t number = LeadingPid(entry->d_name); number > 0) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::optional<ProcessStat> ParseProcessStat(std::string_view line) {
  // The name may itself hold spaces and parentheses.
  const size_t open = line.find('(');
  const size_t close = line.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  std::vector<std::string_view> fields;
  for (size_t space = line.find(' ', close); space != std::string_view::npos;
       space = line.find(' ', space + 1)) {
    fields.push_back(line.substr(space + 1));
  }
  constexpr size_t kStartTimeField = 19;
  if (fields.size() <= kStartTimeField) return std::nullopt;
  return ProcessStat{.pid = LeadingPid(line),
                     .name = std::string(line.substr(open + 1, close - open - 1)),
                     .state = fields[0].front(),
                     .parent = LeadingPid(fields[1]),
                     .session = LeadingPid(fields[3]),
                     .start_time = LeadingNumber(fields[kStartTimeField]).value_or(0)};
}

std::optional<ProcessStat> ReadProcessStat(pid_t pid) {
  // The thread's own file, unlike /proc/PID/stat, does not add up all threads.
  return ParseProcessStat(ReadProcFile(pid, "task/" + std::to_string(pid) + "/stat"));
}

bool InSignalMask(pid_t pid, std::string_view mask, int signal) {
  return (ProcField(ReadProcFile(pid, "status"), mask, 16).value_or(0) >> (signal - 1) & 1) != 0;
}

}  // namespace rankwatch

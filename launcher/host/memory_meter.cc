#include "launcher/host/memory_meter.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/procfs.h"
#include "re2/re2.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

std::string Read(const fs::path& file) { return ReadFile(file, 16 << 20).value_or(""); }

// From lines of "KEY VALUE".
std::optional<uint64_t> Field(std::string_view text, std::string_view key) {
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(line, ' ');
    if (uint64_t value = 0; parts.first == key && absl::SimpleAtoi(parts.second, &value))
      return value;
  }
  return std::nullopt;
}

// A container may have only its own part of the hierarchy mounted.
fs::path FindGroup(const fs::path& root, const RE2& membership, const RE2& mount) {
  std::string group;
  std::string mounted;
  std::string mount_point;
  if (!RE2::PartialMatch(Read(root / "proc/self/cgroup"), membership, &group) ||
      !RE2::PartialMatch(Read(root / "proc/self/mountinfo"), mount, &mounted, &mount_point)) {
    return {};
  }
  fs::path folder = root / fs::path(mount_point).relative_path();
  const fs::path below = fs::path(group).lexically_relative(mounted);
  if (below != "." && !below.native().starts_with("..")) folder /= below;
  return folder;
}

}  // namespace

MemoryMeter::MemoryMeter(fs::path root) : root_(std::move(root)) {
  static const LazyRE2 kMember1 = {R"((?m)^\d+:(?:[^:\n]*,)?memory(?:,[^:\n]*)?:(.*)$)"};
  static const LazyRE2 kMount1 = {R"((?m)^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup \S+ \S*\bmemory\b)"};
  static const LazyRE2 kMember2 = {R"((?m)^0::(.*)$)"};
  static const LazyRE2 kMount2 = {R"((?m)^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup2 )"};
  group_ = FindGroup(root_, *kMember1, *kMount1);
  is_version_1_ = !group_.empty();
  if (!is_version_1_) {
    // The controller may be enabled only further up, as for the steps of a Slurm job.
    group_ = FindGroup(root_, *kMember2, *kMount2);
    while (!group_.empty() && Read(group_ / "memory.events").empty()) {
      std::error_code ignored;
      group_ =
          fs::exists(group_ / "cgroup.controllers", ignored) ? group_.parent_path() : fs::path();
    }
  }
  counter_ = group_ / (is_version_1_ ? "memory.oom_control" : "memory.events");
  if (group_.empty() || !Field(Read(counter_), "oom_kill")) counter_ = root_ / "proc/vmstat";
}

uint64_t MemoryMeter::Used() const {
  if (group_.empty()) {
    const std::string host = Read(root_ / "proc/meminfo");
    return (ProcField(host, "MemTotal").value_or(0) - ProcField(host, "MemAvailable").value_or(0))
           << 10;
  }
  const std::string stat = Read(group_ / "memory.stat");
  return Field(stat, is_version_1_ ? "total_rss" : "anon").value_or(0) +
         Field(stat, is_version_1_ ? "total_shmem" : "shmem").value_or(0);
}

std::optional<uint64_t> MemoryMeter::Limit() const {
  if (is_version_1_) return Field(Read(group_ / "memory.stat"), "hierarchical_memory_limit");
  std::optional<uint64_t> lowest;
  std::string text;
  for (fs::path group = group_; !group.empty() && !(text = Read(group / "memory.max")).empty();
       group = group.parent_path()) {
    if (uint64_t limit = 0; absl::SimpleAtoi(text, &limit))
      lowest = std::min(limit, lowest.value_or(limit));
  }
  return lowest;
}

uint64_t MemoryMeter::OomKills() const { return Field(Read(counter_), "oom_kill").value_or(0); }

OomVictims::OomVictims() : log_(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  if (lseek(log_.get(), 0, SEEK_END) < 0) log_.Reset();
}

std::vector<pid_t> OomVictims::Take() {
  // Below 8, the priority says that the kernel wrote the line, and no program.
  static const LazyRE2 kKill = {R"(^[0-7],[^;]*;.*Killed process (\d+) )"};
  constexpr int kMaxRecords = 20000;
  std::vector<pid_t> victims;
  for (int i = 0; log_.valid() && i < kMaxRecords; ++i) {
    char record[8192];
    const ssize_t size = read(log_.get(), record, sizeof(record));
    if (size < 0 && errno == EPIPE) continue;  // Some were overwritten.
    if (size <= 0) break;
    if (pid_t pid = 0; RE2::PartialMatch(std::string_view(record, size), *kKill, &pid))
      victims.push_back(pid);
  }
  return victims;
}

}  // namespace rankwatch

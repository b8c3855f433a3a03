#include "launcher/host/shared_memory.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace rankwatch {
namespace {

constexpr std::string_view kFolder = "/dev/shm/";
// Only its maker has a use for it. A forked worker leaves one even when it exits in order, and may
// be long gone when the job ends.
constexpr std::string_view kOpenMpPrefix = "__KMP_REGISTERED_LIB_";
// These are followed by the pid of their maker.
constexpr std::string_view kPidPrefixes[] = {"torch_", kOpenMpPrefix, "sem.loky-"};
constexpr std::string_view kOtherPrefixes[] = {"nccl-", "cuda.shm.", "psm_"};

pid_t MakerOf(const std::string& name) {
  for (const std::string_view prefix : kPidPrefixes) {
    if (!name.starts_with(prefix)) continue;
    char* end = nullptr;
    const auto pid = static_cast<pid_t>(std::strtol(name.c_str() + prefix.size(), &end, 10));
    if (*end == '_' || *end == '-') return pid;
  }
  return 0;
}

std::set<std::string> ListTemporarySegments() {
  std::set<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(std::string(kFolder).c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string name = entry->d_name;
    if (MakerOf(name) > 0 || std::ranges::any_of(kOtherPrefixes, [&](auto prefix) {
          return name.starts_with(prefix);
        })) {
      names.insert(name);
    }
  }
  return names;
}

std::set<std::string> MappedBy(pid_t pid) {
  std::set<std::string> names;
  const std::string maps = ReadProcFile(pid, "maps");
  for (size_t at = maps.find(kFolder); at != std::string::npos; at = maps.find(kFolder, at)) {
    at += kFolder.size();
    names.insert(maps.substr(at, maps.find('\n', at) - at));
  }
  return names;
}

bool IsOursAndNewerThan(const std::string& path, std::time_t start) {
  struct statx file = {};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_ALL, &file) != 0) return false;
  // tmpfs records the time of birth since Linux 5.18.
  const statx_timestamp made = (file.stx_mask & STATX_BTIME) != 0 ? file.stx_btime : file.stx_ctime;
  return S_ISREG(file.stx_mode) && file.stx_uid == geteuid() && made.tv_sec >= start;
}

}  // namespace

SharedMemoryUse FindSharedMemoryUse(const std::vector<ProcessStat>& processes) {
  SharedMemoryUse use;
  if (processes.empty()) return use;
  const bool any_to_attribute = std::ranges::any_of(
      ListTemporarySegments(), [](const std::string& name) { return MakerOf(name) == 0; });
  for (const ProcessStat& process : processes) {
    use.processes.insert(process.pid);
    if (any_to_attribute) use.mapped_files.merge(MappedBy(process.pid));
  }
  return use;
}

void RemoveAbandonedSharedMemory(const SharedMemoryUse& use, std::time_t job_start) {
  if (use.processes.empty()) return;
  std::set<std::string> abandoned = ListTemporarySegments();
  std::erase_if(abandoned, [&](const std::string& name) {
    const pid_t maker = MakerOf(name);
    const bool is_the_jobs = use.mapped_files.contains(name) || use.processes.contains(maker);
    // A living maker is another job's, or a new process that has been given an old pid.
    return !(is_the_jobs || name.starts_with(kOpenMpPrefix)) || ReadProcessStat(maker) ||
           !IsOursAndNewerThan(std::string(kFolder) + name, job_start);
  });
  if (abandoned.empty()) return;
  for (const pid_t pid : ListNumberedEntries("/proc")) {
    for (const std::string& name : MappedBy(pid)) abandoned.erase(name);
  }
  for (const std::string& name : abandoned) unlink((std::string(kFolder) + name).c_str());
}

}  // namespace rankwatch

#include "launcher/host/usage.h"

#include <unistd.h>

#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/process_tree.h"

namespace rankwatch {
namespace {

// The process's own time and that of the children that it has waited for.
int64_t CpuMs(pid_t pid) {
  constexpr size_t kFirstTime = 12;
  const std::string stat = ReadProcFile(pid, "stat");
  const std::vector<std::string_view> fields =
      absl::StrSplit(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
  int64_t total = 0;
  for (size_t i = kFirstTime; i < kFirstTime + 4 && i < fields.size(); ++i) {
    if (int64_t ticks = 0; absl::SimpleAtoi(fields[i], &ticks)) total += ticks;
  }
  return total * 1000 / sysconf(_SC_CLK_TCK);
}

void Add(const ProcessStat& process, Usage& usage) {
  usage.processes.push_back(process.pid);
  usage.cpu_ms += CpuMs(process.pid);
  const std::string io = ReadProcFile(process.pid, "io");
  usage.disk_bytes +=
      ProcField(io, "read_bytes").value_or(0) + ProcField(io, "write_bytes").value_or(0);
  usage.runnable |= process.state == 'R';
  usage.stopped |= process.state == 'T';
  for (const pid_t tid : ListNumberedEntries(absl::StrCat("/proc/", process.pid, "/task"))) {
    if (!absl::StrContains(ReadProcFile(tid, "comm"), "gloo")) continue;
    usage.gloo_bytes +=
        ProcField(ReadProcFile(tid, absl::StrCat("task/", tid, "/io")), "wchar").value_or(0);
  }
}

}  // namespace

std::map<pid_t, Usage> MeasureUsage(const std::vector<pid_t>& children) {
  std::map<pid_t, Usage> usages;
  std::map<pid_t, Usage*> owner;
  for (const pid_t pid : children) owner[pid] = &usages[pid];
  for (const ProcessStat& process : ListDescendants()) {
    // By session too, for a daemon whose parent has left it to us.
    for (const pid_t relative : {process.pid, process.parent, process.session}) {
      if (!owner.contains(relative)) continue;
      Add(process, *(owner[process.pid] = owner[relative]));
      break;
    }
  }
  return usages;
}

uint64_t ResidentMemory(pid_t pid) {
  const std::string statm = ReadProcFile(pid, "statm");
  const std::pair<std::string_view, std::string_view> fields = absl::StrSplit(statm, ' ');
  uint64_t pages = 0;
  return absl::SimpleAtoi(fields.second, &pages) ? pages * getpagesize() : 0;
}

}  // namespace rankwatch

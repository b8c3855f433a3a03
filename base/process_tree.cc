#include "base/process_tree.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <map>

#include "base/unique_fd.h"

namespace rankwatch {
namespace {

// glibc 2.28 has no names for these; the numbers are the same on every architecture.
constexpr int kPidfdSendSignal = 424;
constexpr int kPidfdOpen = 434;

bool HasChildren() {
  siginfo_t info = {};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

}  // namespace

std::vector<ProcessStat> ListDescendants(const std::set<pid_t>& spared) {
  if (!HasChildren()) return {};
  std::multimap<pid_t, ProcessStat> by_parent;
  for (const pid_t pid : ListNumberedEntries("/proc")) {
    if (spared.contains(pid)) continue;
    if (std::optional<ProcessStat> stat = ReadProcessStat(pid)) {
      by_parent.emplace(stat->parent, *stat);
    }
  }
  std::vector<ProcessStat> descendants;
  const auto adopt_children = [&](pid_t parent) {
    while (auto child = by_parent.extract(parent)) descendants.push_back(child.mapped());
  };
  adopt_children(getpid());
  // NOLINTNEXTLINE(modernize-loop-convert): the vector grows.
  for (size_t i = 0; i < descendants.size(); ++i) adopt_children(descendants[i].pid);
  return descendants;
}

bool IsDescendant(pid_t pid) {
  constexpr int kMaxDepth = 1000;
  for (int depth = 0; depth < kMaxDepth; ++depth) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    if (!stat) return false;
    if (stat->parent == getpid()) return true;
    pid = stat->parent;
  }
  return false;
}

void SendSignal(const ProcessStat& process, int signal) {
  const UniqueFd pidfd(static_cast<int>(syscall(kPidfdOpen, process.pid, 0)));
  const std::optional<ProcessStat> current = ReadProcessStat(process.pid);
  if (!current || current->start_time != process.start_time) return;
  if (pidfd.valid() &&
      (syscall(kPidfdSendSignal, pidfd.get(), signal, nullptr, 0) == 0 || errno == ESRCH)) {
    return;
  }
  kill(process.pid, signal);  // Before Linux 5.3, or where a sandbox filters pidfds.
}

}  // namespace rankwatch

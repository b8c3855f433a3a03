#include "launcher/host/wrappers.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <string>

#include "base/process_tree.h"

namespace rankwatch {
namespace {

bool IsShell(pid_t pid) {
  std::error_code ignored;
  const std::filesystem::path name =
      std::filesystem::read_symlink("/proc/" + std::to_string(pid) + "/exe", ignored).filename();
  return name == "sh" || name == "bash" || name == "dash" || name == "zsh" || name == "ksh";
}

}  // namespace

std::map<pid_t, std::vector<ProcessStat>> FindForegroundCommands(
    const std::vector<pid_t>& children) {
  std::map<pid_t, pid_t> child_of_shell;
  for (const pid_t pid : children) {
    if (IsShell(pid)) child_of_shell[pid] = pid;
  }
  std::map<pid_t, std::vector<ProcessStat>> commands;
  if (child_of_shell.empty()) return commands;
  for (const ProcessStat& process : ListDescendants()) {
    const auto shell = child_of_shell.find(process.parent);
    if (shell == child_of_shell.end() || InSignalMask(process.pid, "SigIgn", SIGQUIT)) continue;
    commands[shell->second].push_back(process);
    if (IsShell(process.pid)) child_of_shell[process.pid] = shell->second;
  }
  return commands;
}

std::vector<pid_t> FindWorkers(const std::vector<pid_t>& children) {
  auto commands = FindForegroundCommands(children);
  std::vector<pid_t> workers = children;
  for (pid_t& worker : workers) {
    const auto command = std::ranges::find_if_not(commands[worker], IsShell, &ProcessStat::pid);
    if (command != commands[worker].end()) worker = command->pid;
  }
  return workers;
}

}  // namespace rankwatch

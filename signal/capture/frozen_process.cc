#include "signal/capture/frozen_process.h"

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/procfs.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxThreads = 4096;

std::string ExplainDenial(pid_t pid, int error) {
  const std::string denied = absl::StrCat("attaching was denied (", std::strerror(error), "): ");
  if (const uint64_t tracer = ProcField(ReadProcFile(pid, "status"), "TracerPid").value_or(0)) {
    return absl::StrCat(denied, "pid ", tracer, " is already tracing it");
  }
  const std::string scope = ReadFile("/proc/sys/kernel/yama/ptrace_scope", 16).value_or("");
  if (scope.starts_with('2') || scope.starts_with('3')) {
    return absl::StrCat(denied, "kernel.yama.ptrace_scope is ", scope.substr(0, 1),
                        ", and 1 would allow it");
  }
  return denied + "a sandbox filters ptrace, or the process is not dumpable; CAP_SYS_PTRACE helps";
}

bool ReadRegisters(pid_t tid, FrozenThread& thread) {
  user_regs_struct r = {};
  if (ptrace(PTRACE_GETREGS, tid, nullptr, &r) != 0) return false;
  thread.registers = Registers{r.r8,  r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rdi,
                               r.rsi, r.rbp, r.rbx, r.rdx, r.rax, r.rcx, r.rsp, r.rip, r.eflags};
  thread.thread_pointer = r.fs_base;
  return true;
}

// Without ptrace, the kernel still tells where a blocked thread is: "NUMBER ARGUMENTS... SP PC".
std::optional<Registers> ReadBlockedPosition(pid_t tid) {
  const std::string text = ReadProcFile(tid, "syscall");
  const std::vector<std::string_view> fields = absl::StrSplit(text, ' ');
  Registers registers = {};
  if (fields.size() < 3 || !absl::SimpleHexAtoi(fields.back(), &registers[REG_RIP]) ||
      !absl::SimpleHexAtoi(fields[fields.size() - 2], &registers[REG_RSP]) ||
      registers[REG_RIP] == 0) {
    return std::nullopt;
  }
  return registers;
}

}  // namespace

FrozenProcess::FrozenProcess(pid_t pid) : pid_(pid) { SeizeNewThreads(); }

void FrozenProcess::Release() {
  CollectStops();
  std::erase_if(attachments_, [](const auto& entry) {
    const auto& [tid, attachment] = entry;
    return ptrace(PTRACE_DETACH, tid, nullptr, intptr_t{attachment.intercepted_signal}) == 0;
  });
}

bool FrozenProcess::SeizeNewThreads() {
  // All of /proc is read before any thread is stopped, which keeps the pause short.
  std::vector<pid_t> found;
  for (const pid_t tid : ListNumberedEntries(absl::StrCat("/proc/", pid_, "/task"))) {
    if (threads_.contains(tid) || threads_.size() == kMaxThreads) continue;
    const std::optional<ProcessStat> stat = ReadProcessStat(tid);
    if (!stat || stat->state == 'Z' || stat->state == 'X') continue;
    const std::string wait_channel = ReadProcFile(tid, "wchan");
    threads_[tid] = {.name = stat->name,
                     .state = stat->state,
                     .wait_channel = wait_channel == "0" ? "" : wait_channel};
    found.push_back(tid);
  }
  if (!held_since_) held_since_ = Clock::now();
  for (const pid_t tid : found) {
    if (ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) == 0) {
      ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
      attachments_[tid] = {};
    } else if (const int error = errno; error != ESRCH && denial_.empty()) {
      // A thread that has begun to exit is refused with EPERM too.
      const std::optional<ProcessStat> now = ReadProcessStat(tid);
      if (now && now->state != 'Z' && now->state != 'X') denial_ = ExplainDenial(pid_, error);
    }
  }
  return !found.empty();
}

bool FrozenProcess::CollectStops() {
  bool all_stopped = true;
  for (auto next = attachments_.begin(); next != attachments_.end();) {
    const auto current = next++;
    auto& [tid, attachment] = *current;
    if (attachment.stopped) continue;
    int status = 0;
    const pid_t changed = waitpid(tid, &status, __WALL | WNOHANG);
    if (changed == 0) {
      all_stopped = false;
    } else if (changed > 0 && WIFSTOPPED(status)) {
      attachment.stopped = true;
      const bool is_signal_delivery = status >> 16 == 0;
      if (is_signal_delivery) attachment.intercepted_signal = WSTOPSIG(status);
    } else {
      threads_.erase(tid);
      attachments_.erase(current);
    }
  }
  return all_stopped;
}

void FrozenProcess::AwaitStop(Duration timeout) {
  const TimePoint deadline = Clock::now() + timeout;
  // A thread may have started another before it stopped.
  while ((!CollectStops() || SeizeNewThreads()) && Clock::now() < deadline) {
    std::this_thread::sleep_for(100us);
  }
  for (auto& [tid, thread] : threads_) {
    if (ReadRegisters(tid, thread)) continue;
    thread.registers = ReadBlockedPosition(tid);
    if (attachments_.contains(tid)) {
      thread.gap = "it did not stop in time, and may be stuck in the kernel";
    } else if (!thread.registers) {
      thread.gap = denial_.empty() ? "it was ending" : "attaching was denied";
    }
  }
}

}  // namespace rankwatch

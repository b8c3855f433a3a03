#include "signal/shim/faults.h"

#include <poll.h>

#include "signal/shim/libc.h"
#include "signal/shim/messenger.h"

namespace rankwatch::shim {
namespace {

// Runtimes such as the JVM take thousands of faults on purpose, so snapshots are rationed.
constexpr int kFreeSnapshots = 4;
constexpr int64_t kSnapshotIntervalMs = 1000;
// How long a handler may take to print its trace and raise the signal again.
constexpr int64_t kReraiseWindowMs = 30000;

// The last fault that went to a handler of the program's. `busy` is only ever tried, not awaited.
struct HandledFault {
  std::atomic_flag busy;
  Header header;
  pid_t pid;
  int64_t at_ms;
  int snapshots;
  int64_t last_snapshot_ms;
};
HandledFault handled;
// The thread that entered such a handler and has not returned from it.
std::atomic<pid_t> handling_thread = 0;

// A pid rather than a flag, so that a forked child does not inherit the claim.
std::atomic<pid_t> reporting_process = 0;
std::atomic<pid_t> reporting_thread = 0;

bool RecallHandledFault(Header& header) {
  if (handled.busy.test_and_set()) return false;
  const bool recent = handled.pid == getpid() && NowMs() - handled.at_ms < kReraiseWindowMs;
  if (recent) header = handled.header;
  handled.busy.clear();
  return recent;
}

void Report(const Header& header) {
  if (reporting_process.exchange(getpid()) == getpid()) {
    YieldToFatalFault();
    return;
  }
  reporting_thread = ThreadId();
  TellAgent(Event::kFatalFault, header);
}

// A handler that left through siglongjmp never returned, but has its mask and stack back.
bool StillInHandlerOf(int signal) {
  sigset_t blocked;
  stack_t stack = {};
  return (sigprocmask(SIG_BLOCK, nullptr, &blocked) == 0 && sigismember(&blocked, signal) == 1) ||
         (sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_ONSTACK) != 0);
}

}  // namespace

void BeforeProgramHandlesFault(const siginfo_t& info, const ucontext_t& context) {
  const Header header = DescribeSignal(info, context);
  if (handled.busy.test_and_set()) return;
  const int64_t now = NowMs();
  // One handler passing the signal on to the next is not a new fault.
  const bool passed_on = header.sender_pid == getpid() && handling_thread != 0 &&
                         handled.header.signal == header.signal;
  bool snapshot = false;
  if (!passed_on) {
    handled.header = header;
    handled.pid = getpid();
    handled.at_ms = now;
    handling_thread = header.tid;
    snapshot =
        handled.snapshots < kFreeSnapshots || now - handled.last_snapshot_ms >= kSnapshotIntervalMs;
  }
  if (snapshot) {
    if (handled.snapshots < kFreeSnapshots) ++handled.snapshots;
    handled.last_snapshot_ms = now;
  }
  handled.busy.clear();
  // If the handler faults in its turn, the kernel kills the process without calling anyone.
  if (snapshot) TellAgent(Event::kHandledFault, header);
}

void AfterProgramHandledFault() {
  pid_t self = ThreadId();
  handling_thread.compare_exchange_strong(self, 0);
}

void ReportFatalFault(const siginfo_t& info, const ucontext_t& context) {
  const Header header = DescribeSignal(info, context);
  // A handler that raises the signal again loses its address, and may hit another thread.
  Header original = {};
  const bool raised_again = header.sender_pid == getpid() && RecallHandledFault(original) &&
                            original.signal == header.signal;
  Report(raised_again ? original : header);
}

void YieldToFatalFault() {
  if (reporting_process == 0 || reporting_process != getpid() || reporting_thread == ThreadId()) {
    return;
  }
  const int64_t deadline = NowMs() + int64_t{2 * kMaxWaitSeconds} * 1000;
  while (NowMs() < deadline) poll(nullptr, 0, 1000);
}

void BeforeExit() {
  Header fault = {};
  if (handling_thread != 0 && handling_thread == ThreadId() && reporting_thread != ThreadId() &&
      RecallHandledFault(fault) && StillInHandlerOf(fault.signal)) {
    Report(fault);
  }
  YieldToFatalFault();
}

}  // namespace rankwatch::shim

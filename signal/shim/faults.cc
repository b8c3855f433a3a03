#include "signal/shim/faults.h"

#include <poll.h>

#include <cerrno>

#include "signal/shim/libc.h"
#include "signal/shim/messenger.h"

namespace rankwatch::shim {
namespace {

// Runtimes such as the JVM take thousands of faults on purpose, so snapshots are rationed.
constexpr int kFreeSnapshots = 4;
constexpr int64_t kSnapshotIntervalMs = 1000;
// How long a handler may take to print its trace and end the process.
constexpr int64_t kHandlerTimeoutMs = 30000;
constexpr uintptr_t kDeepestHandlerBytes = uintptr_t{256} << 10;
constexpr uint64_t kFrameMark = 0x68637461776b6e72;

// The last fault that went to a handler of the program's.
struct HandledFault {
  Header header;
  pid_t pid;
  int64_t at_ms;
  const volatile uint64_t* frame_mark;  // In the frame that called the handler.
};
// Guards the three that follow. It is only ever tried, never awaited.
std::atomic_flag handled_busy;
HandledFault handled;
int snapshots_sent = 0;
int64_t last_snapshot_ms = 0;

// The thread that entered such a handler and has not returned from it.
std::atomic<pid_t> handling_thread = 0;
// The process whose snapshot the agent would put a sudden death down to.
std::atomic<pid_t> snapshot_pending = 0;

// A pid rather than a flag, so that a forked child does not inherit the claim.
std::atomic<pid_t> reporting_process = 0;
std::atomic<pid_t> reporting_thread = 0;

uintptr_t abort_address = 0;

bool RecallHandledFault(HandledFault& fault) {
  if (handled_busy.test_and_set()) return false;
  fault = handled;
  handled_busy.clear();
  return fault.pid == getpid() && NowMs() - fault.at_ms < kHandlerTimeoutMs;
}

// A handler that left through longjmp never returned either, so this looks for its frame.
bool IsInsideHandlerOf(const HandledFault& fault, uintptr_t stack_pointer) {
  return handling_thread == ThreadId() &&
         reinterpret_cast<uintptr_t>(fault.frame_mark) - stack_pointer < kDeepestHandlerBytes &&
         *fault.frame_mark == kFrameMark;
}

// After its handler returns, abort() ends the process in a way that nothing can intercept.
bool WasRaisedByAbort(const siginfo_t& info, const ucontext_t& context) {
  constexpr int kWordsInRaise = 48;
  constexpr uintptr_t kAbortBytes = 512;
  if (info.si_signo != SIGABRT || info.si_code != SI_TKILL || info.si_pid != getpid()) return false;
  const auto* stack = reinterpret_cast<const uintptr_t*>(context.uc_mcontext.gregs[REG_RSP]);
  for (int i = 0; i < kWordsInRaise; ++i) {
    if (stack[i] > abort_address && stack[i] - abort_address < kAbortBytes) return true;
  }
  return false;
}

void Report(const Header& header) {
  if (reporting_process.exchange(getpid()) == getpid()) {
    YieldToFatalFault();
    return;
  }
  reporting_thread = ThreadId();
  snapshot_pending = 0;
  TellAgent(Event::kFatalFault, header);
}

[[gnu::noinline]] void WithdrawSnapshot() {
  if (snapshot_pending == 0) return;
  if (pid_t self = getpid(); snapshot_pending.compare_exchange_strong(self, 0)) {
    TellAgent(Event::kRecovered, {});
  }
}

// If the handler faults in its turn, the kernel kills the process without calling anyone. The
// agent then has this snapshot at least.
[[gnu::noinline]] void NoteHandledFault(const siginfo_t& info, const ucontext_t& context,
                                        const volatile uint64_t* frame_mark) {
  const Header header = DescribeSignal(info, context);
  if (handled_busy.test_and_set()) return;
  // One handler passing the signal on to the next is not a new fault.
  if (header.sender_pid == getpid() && handling_thread != 0 &&
      handled.header.signal == header.signal) {
    handled_busy.clear();
    return;
  }
  const int64_t now = NowMs();
  handled = {header, getpid(), now, frame_mark};
  handling_thread = header.tid;
  const bool is_free = snapshots_sent < kFreeSnapshots;
  const bool send = is_free || now - last_snapshot_ms >= kSnapshotIntervalMs;
  if (is_free) ++snapshots_sent;
  if (send) last_snapshot_ms = now;
  handled_busy.clear();
  if (!send) return WithdrawSnapshot();
  snapshot_pending = getpid();
  TellAgent(Event::kHandledFault, header);
}

}  // namespace

void PrepareForFaults() { abort_address = reinterpret_cast<uintptr_t>(dlsym(RTLD_NEXT, "abort")); }

void LetProgramHandleFault(Handler handler, siginfo_t& info, ucontext_t& context) {
  if (!HasRoomToTellAgent(context)) return handler(info.si_signo, &info, &context);
  volatile uint64_t frame_mark = kFrameMark;
  int saved_errno = errno;
  NoteHandledFault(info, context, &frame_mark);
  errno = saved_errno;
  handler(info.si_signo, &info, &context);
  saved_errno = errno;
  if (WasRaisedByAbort(info, context)) ReportFatalFault(info, context);
  if (pid_t self = ThreadId(); handling_thread.compare_exchange_strong(self, 0)) WithdrawSnapshot();
  frame_mark = 0;
  errno = saved_errno;
}

void ReportFatalFault(const siginfo_t& info, const ucontext_t& context) {
  const Header header = DescribeSignal(info, context);
  // A handler that raises the signal again loses its address, and may hit another thread. One that
  // aborts loses the signal too.
  HandledFault original = {};
  const bool is_aftermath = header.sender_pid == getpid() && RecallHandledFault(original) &&
                            (original.header.signal == header.signal ||
                             IsInsideHandlerOf(original, header.registers[REG_RSP]));
  Report(is_aftermath ? original.header : header);
}

void YieldToFatalFault() {
  if (reporting_process == 0 || reporting_process != getpid() || reporting_thread == ThreadId()) {
    return;
  }
  const int64_t deadline = NowMs() + int64_t{2 * kMaxWaitSeconds} * 1000;
  while (NowMs() < deadline) poll(nullptr, 0, 1000);
}

void BeforeExit(int status) {
  HandledFault fault = {};
  if (status != 0 && handling_thread != 0 && reporting_thread != ThreadId() &&
      RecallHandledFault(fault) && IsInsideHandlerOf(fault, reinterpret_cast<uintptr_t>(&fault))) {
    Report(fault.header);
  }
  WithdrawSnapshot();
  YieldToFatalFault();
}

}  // namespace rankwatch::shim

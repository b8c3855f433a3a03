#include "signal/shim/requests.h"

#include "signal/shim/libc.h"
#include "signal/shim/messenger.h"

namespace rankwatch::shim {
namespace {

// Longer than a scheduler takes to reach every process, and the agent to capture the ranks.
constexpr int64_t kStopWindowMs = 15000;
constexpr int64_t kWarningWindowMs = 2000;

// A copy of a signal whose twin has not arrived.
struct Single {
  std::atomic<int64_t> at_ms;  // 0 for none.
  std::atomic<pid_t> origin;
};
// Indexed by signal.
Single from_agent[NSIG];
Single from_outside[NSIG];

[[gnu::noinline]] void TellOfOutsideSignal(const siginfo_t& info, const ucontext_t& context) {
  TellAgent(Event::kOutsideSignal, DescribeSignal(info, context));
}

}  // namespace

bool AdmitRequest(const siginfo_t& info, const ucontext_t& context) {
  if (AgentPid() == 0 || !HasSender(info.si_code) || info.si_pid == getpid()) return true;
  const bool is_from_agent = info.si_pid == AgentPid();
  if (!is_from_agent && getppid() == AgentPid() && HasRoomToTellAgent(context)) {
    TellOfOutsideSignal(info, context);
  }

  const pid_t origin = is_from_agent && info.si_code == SI_QUEUE ? info.si_int : info.si_pid;
  const int64_t now = NowMs();
  Single& twin = (is_from_agent ? from_outside : from_agent)[info.si_signo];
  const int64_t age = now - twin.at_ms;
  // Programs use the warnings among themselves too, so those must come from one sender.
  const bool matches = IsWarningSignal(info.si_signo)
                           ? twin.origin == origin && age < kWarningWindowMs
                           : age < kStopWindowMs;
  if (matches && twin.at_ms.exchange(0) != 0) return false;
  Single& own = (is_from_agent ? from_agent : from_outside)[info.si_signo];
  own.origin = origin;
  own.at_ms = now;
  return true;
}

void HangIfInjected(const siginfo_t& info, const ucontext_t& context) {
  if (info.si_signo != kHangSignal || info.si_code != SI_QUEUE || info.si_pid != AgentPid() ||
      info.si_int != kHangValue) {
    return;
  }
  while (true) sigsuspend(&context.uc_sigmask);
}

}  // namespace rankwatch::shim

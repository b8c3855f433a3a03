#include "signal/shim/requests.h"

#include "signal/shim/libc.h"
#include "signal/shim/messenger.h"

namespace rankwatch::shim {
namespace {

// Longer than a scheduler takes to reach every process, and the agent to capture the ranks.
constexpr int64_t kTwinWindowMs = 15000;

// When a copy arrived whose twin has not; 0 for never. Indexed by signal.
std::atomic<int64_t> from_agent_ms[NSIG];
std::atomic<int64_t> from_outside_ms[NSIG];

}  // namespace

bool AdmitRequest(const siginfo_t& info, const ucontext_t& context) {
  if (AgentPid() == 0 || !HasSender(info.si_code) || info.si_pid == getpid()) return true;
  const bool is_rank = getppid() == AgentPid();
  const bool from_agent = info.si_pid == AgentPid();
  if (is_rank && !from_agent) TellAgent(Event::kOutsideSignal, DescribeSignal(info, context));

  const int64_t now = NowMs();
  const int64_t twin = (from_agent ? from_outside_ms : from_agent_ms)[info.si_signo].exchange(0);
  if (twin != 0 && now - twin < kTwinWindowMs) return false;
  (from_agent ? from_agent_ms : from_outside_ms)[info.si_signo] = now;
  return true;
}

}  // namespace rankwatch::shim

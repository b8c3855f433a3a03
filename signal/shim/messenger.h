// Sends events to the agent. Everything but FindAgent is async-signal-safe and bounded in time.

#ifndef RANKWATCH_SIGNAL_SHIM_MESSENGER_H_
#define RANKWATCH_SIGNAL_SHIM_MESSENGER_H_

#include <sys/types.h>

#include <csignal>

#include "signal/shim/protocol.h"

namespace rankwatch::shim {

// Reads the environment now, since the program may change it later.
void FindAgent();

// 0 outside a job.
pid_t AgentPid();

// Describes a signal that the calling thread is handling.
Header DescribeSignal(const siginfo_t& info, const ucontext_t& context);

// False on an alternate stack that the program made just large enough for its own handler.
bool HasRoomToTellAgent(const ucontext_t& context);

void TellAgent(Event event, Header header);

}  // namespace rankwatch::shim

#endif  // RANKWATCH_SIGNAL_SHIM_MESSENGER_H_

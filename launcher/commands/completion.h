// Completes a command line. It reads the commands' help, so it cannot fall behind them.

#ifndef RANKWATCH_LAUNCHER_COMMANDS_COMPLETION_H_
#define RANKWATCH_LAUNCHER_COMMANDS_COMPLETION_H_

#include <span>
#include <string>

#include "launcher/commands/command.h"

namespace rankwatch {

// `words` follow "rankwatch", and the last one is being typed. Each line of the result is an offer,
// with perhaps a tab and a description. None means that the shell should offer files.
std::string Complete(std::span<const Command* const> commands, const Words& words);

// Prints the script through which a shell calls that.
extern const Command kCompletionCommand;

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COMMANDS_COMPLETION_H_

#ifndef RANKWATCH_LAUNCHER_COMMANDS_EXPLAIN_COMMAND_H_
#define RANKWATCH_LAUNCHER_COMMANDS_EXPLAIN_COMMAND_H_

#include "launcher/commands/command.h"

namespace rankwatch {

extern const Command kExplainCommand;

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COMMANDS_EXPLAIN_COMMAND_H_

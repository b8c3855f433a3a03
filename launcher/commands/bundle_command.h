#ifndef RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_COMMAND_H_
#define RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_COMMAND_H_

#include "launcher/commands/command.h"

namespace rankwatch {

extern const Command kBundleCommand;

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_COMMAND_H_

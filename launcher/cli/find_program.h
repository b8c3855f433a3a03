#ifndef RANKWATCH_LAUNCHER_CLI_FIND_PROGRAM_H_
#define RANKWATCH_LAUNCHER_CLI_FIND_PROGRAM_H_

#include "absl/status/statusor.h"
#include "launcher/cli/run_flags.h"
#include "launcher/job_spec.h"

namespace rankwatch {

// Works out what each rank executes. As in a shell, NotFound means that there is no such program,
// and PermissionDenied that it cannot be run.
absl::StatusOr<Program> FindProgram(const RunFlags& flags, const Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLI_FIND_PROGRAM_H_

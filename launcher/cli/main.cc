// `rw-agent`: every command of rankwatch. The guardian hands it the user's words.

#include <unistd.h>

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "launcher/agent/agent.h"
#include "launcher/agent/gpu_count.h"
#include "launcher/cli/build_job_spec.h"
#include "launcher/cli/report_command.h"
#include "launcher/installation.h"
#include "launcher/output/console.h"

namespace rankwatch {
namespace {

constexpr int kUsageStatus = 2;

constexpr char kHelp[] = R"(Usage: rankwatch COMMAND [ARGS...]

Launches the ranks of a training job, says why the job died, and leaves nothing behind.

Commands:
  run      Run a job; takes torchrun's flags
  report   Print the newest failure report

Examples:
  rankwatch run -n 4 train.py --epochs 3
  rankwatch report --format json

`rankwatch COMMAND --help` says more, and `rankwatch --version` gives the version.
)";

absl::Status Print(std::string_view text) { return WriteAll(STDOUT_FILENO, text); }

// Returns only with help shown, or an error.
absl::Status Run(const std::vector<std::string>& words) {
  const Environment environment = CurrentEnvironment();
  RW_ASSIGN_OR_RETURN(const RunFlags flags, RunFlags::Parse(words, environment));
  if (flags.Has("help")) return Print(RunFlags::Help());
  RW_ASSIGN_OR_RETURN(const JobSpec spec, BuildJobSpec(flags, environment, CountGpus));
  return RunAgent(spec);
}

// launcher/job_spec.h describes the words.
absl::Status RunEmulatedNode(const std::vector<std::string>& words) {
  constexpr size_t kOwnWords = 5;
  absl::Status misuse = absl::InvalidArgumentError("this command is internal");
  int node = 0;
  int gpus = 0;
  if (words.size() < kOwnWords || !absl::SimpleAtoi(words[0], &node) ||
      !absl::SimpleAtoi(words[1], &gpus)) {
    return misuse;
  }
  const Environment environment = CurrentEnvironment();
  RW_ASSIGN_OR_RETURN(const RunFlags flags,
                      RunFlags::Parse({words.begin() + kOwnWords, words.end()}, environment));
  RW_ASSIGN_OR_RETURN(JobSpec spec, BuildJobSpec(flags, environment, [gpus] { return gpus; }));
  if (!spec.emulation) return misuse;
  BecomeNode(node, spec);
  spec.emulation->coordinator_target = words[2];
  spec.run_id = words[3];
  spec.emulation->run_folder = words[4];
  spec.warnings.clear();  // The first node has given them.
  return RunAgent(spec);
}

absl::Status Report(const std::vector<std::string>& words) {
  RW_ASSIGN_OR_RETURN(const std::string text, RunReportCommand(words, WantsColour(STDOUT_FILENO)));
  return Print(text);
}

absl::Status Dispatch(const std::string& command, const std::vector<std::string>& words) {
  if (command == "run") return Run(words);
  if (command == kEmulatedNodeCommand) return RunEmulatedNode(words);
  if (command == "report") return Report(words);
  if (command == "--help" || command == "-h" || command == "help") return Print(kHelp);
  if (command == "--version") return Print(absl::StrCat("rankwatch ", kVersion, "\n"));
  return absl::InvalidArgumentError(absl::StrCat("unknown command \"", command, "\""));
}

int Main(const std::vector<std::string>& words) {
  if (words.empty()) {
    WriteAll(STDERR_FILENO, kHelp).IgnoreError();
    return kUsageStatus;
  }
  const std::string& command = words.front();
  const absl::Status status = Dispatch(command, {words.begin() + 1, words.end()});
  if (status.ok()) return 0;
  std::string message = absl::StrCat("rankwatch: ", ToPrintable(status.message()), "\n");
  if (absl::IsInvalidArgument(status)) {
    const bool known = command == "run" || command == "report";
    absl::StrAppend(&message, "See `rankwatch ", known ? command + " " : "", "--help`.\n");
  }
  WriteAll(STDERR_FILENO, message).IgnoreError();
  if (absl::IsInvalidArgument(status)) return kUsageStatus;
  if (command == "run" && absl::IsNotFound(status)) return 127;
  if (command == "run" && absl::IsPermissionDenied(status)) return 126;
  return 1;
}

}  // namespace
}  // namespace rankwatch

int main(int argc, char** argv) { return rankwatch::Main({argv + 1, argv + argc}); }

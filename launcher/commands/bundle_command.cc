#include "launcher/commands/bundle_command.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "launcher/commands/bundle_contents.h"
#include "launcher/output/run_folder.h"

namespace rankwatch {
namespace {

constexpr char kHelp[] = R"(Usage: rankwatch bundle [DIR] [-o FILE]

Packs a run into one .tar.gz to attach to a bug report: its reports, events, variables, arguments and
the ends of its logs, with secrets removed. It is the run of the newest failure report under DIR
(default rankwatch-logs), or else the latest. `rankwatch report FILE` opens it on any machine.

  -o, --output   Where to write it; by default rankwatch-RUN.tar.gz. Its path is printed

Examples:
  rankwatch bundle
  rankwatch bundle rankwatch-logs/latest -o crash.tar.gz
)";

absl::Status Run(const Words& words) {
  std::string folder = kDefaultLogDir;
  std::string output;
  RW_RETURN_IF_ERROR(ParseWords(words, {{"DIR", &folder}, {"-o,--output", &output}}));
  RW_ASSIGN_OR_RETURN(const GatheredRun run, GatherRun(folder));
  RW_ASSIGN_OR_RETURN(const std::string bytes, PackBundle(run.bundle));
  if (output.empty())
    output = absl::StrCat("rankwatch-", run.folder.filename().string(), ".tar.gz");
  // Renaming over a device or a folder would replace it.
  std::error_code ignored;
  if (const auto status = std::filesystem::status(output, ignored);
      exists(status) && !is_regular_file(status)) {
    return absl::InvalidArgumentError(
        absl::StrCat("-o takes the name of a file, and ", output, " is none"));
  }
  if (const absl::Status written = WriteFileAtomically(output, bytes); !written.ok()) {
    return absl::UnavailableError(
        absl::StrCat(written.message(), "; choose another place with -o"));
  }
  std::string said = absl::StrCat("rankwatch: packed ", run.bundle.files.size(), " files into ",
                                  FormatBytes(bytes.size()), "\n");
  for (const std::string& note : run.bundle.notes) absl::StrAppend(&said, "  ", note, "\n");
  WriteAll(STDERR_FILENO, said).IgnoreError();
  return Print(output + "\n");
}

}  // namespace

const Command kBundleCommand = {"bundle", "Pack a run for a bug report, without its secrets", kHelp,
                                Run};

}  // namespace rankwatch

#ifndef RANKWATCH_SIGNAL_CAPTURE_MODULE_FILES_H_
#define RANKWATCH_SIGNAL_CAPTURE_MODULE_FILES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "proto/report.pb.h"

namespace rankwatch {

// Opens the file that says most about a module, of those that have its build id: its own, the one
// that its debug link names, and those that the colon-separated `debug_folders` offer. An entry
// there is a folder with a .build-id tree, a folder with a file named like the module (with or
// without ".debug"), or such a file itself. Only regular files are opened.
//
// A module without a build id gets its own file, since nothing could vouch for another.
absl::StatusOr<UniqueFd> OpenModuleFile(const proto::Module& module,
                                        std::string_view debug_folders);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_MODULE_FILES_H_

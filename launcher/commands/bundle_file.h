// A bundle: one folder in a gzipped tar file. docs/formats.md describes what is in it.

#ifndef RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_FILE_H_
#define RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch {

inline constexpr int kBundleFormatVersion = 1;
inline constexpr size_t kMaxReportBytes = size_t{1} << 30;

struct Bundle {
  // Paths inside the folder, and contents. The report that the bundle is about is "report.json".
  std::vector<std::pair<std::string, std::string>> files;
  std::vector<std::string> notes;
};

// Returns the bytes of the archive, which starts with a manifest.
absl::StatusOr<std::string> PackBundle(const Bundle& bundle);

// Whether the file starts as a gzip or tar file does. Browsers may take the gzip layer off.
bool LooksLikeBundle(const std::filesystem::path& path);

// The contents of the bundle's report.json. Nothing is extracted, so no name in the archive is ever
// used as a path. An error completes "cannot read FILE: ".
absl::StatusOr<std::string> ReadBundledReport(const std::filesystem::path& path);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COMMANDS_BUNDLE_FILE_H_

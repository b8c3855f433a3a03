#include "runtime/training/resume.h"

#include <ranges>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCheckpointBytes = size_t{64} << 30;

absl::StatusOr<Progress> Load(const fs::path& path, const ResumeOptions& options) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return absl::NotFoundError("there is no such file");
  RW_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, kMaxCheckpointBytes));
  RW_ASSIGN_OR_RETURN(const TensorFile file, ParseTensorFile(bytes));
  return options.restore(file);
}

absl::Status Refuse(const fs::path& path, const absl::Status& error, std::string_view remedy) {
  if (absl::IsAborted(error)) return error;
  return {error.code(),
          absl::StrCat("cannot resume from ", path.string(), ": ", error.message(), "; ", remedy)};
}

absl::StatusOr<Progress> LoadChosen(const ResumeOptions& options) {
  int64_t step = 0;
  const bool is_step = options.folder != nullptr && absl::SimpleAtoi(options.chosen, &step);
  const fs::path path = is_step ? options.folder->PathOf(step) : fs::path(options.chosen);
  absl::StatusOr<Progress> progress = Load(path, options);
  if (!progress.ok()) return Refuse(path, progress.status(), "choose another");
  if (options.folder == nullptr) return progress;
  for (const auto& [later, file] : options.folder->List()) {
    std::error_code ignored;
    // A file from elsewhere starts a new history, in which none of the folder's has a place.
    const bool is_own = fs::equivalent(path, options.folder->PathOf(progress->step), ignored);
    if (is_own && later <= progress->step) continue;
    RW_RETURN_IF_ERROR(CheckpointFolder::SetAside(file, "superseded"));
    options.warn(absl::StrCat(
        file.string(), " does not lead to the chosen checkpoint, and now ends in .superseded"));
  }
  return progress;
}

}  // namespace

absl::StatusOr<std::optional<Progress>> Resume(const ResumeOptions& options) {
  if (options.folder != nullptr && (options.chosen.empty() || options.is_restart)) {
    const std::map<int64_t, fs::path> files = options.folder->List();
    for (const auto& [step, path] : files | std::views::reverse) {
      const absl::StatusOr<Progress> progress = Load(path, options);
      if (progress.ok()) return *progress;
      if (!absl::IsDataLoss(progress.status()))
        return Refuse(path, progress.status(), "to start afresh, give another folder");
      RW_RETURN_IF_ERROR(CheckpointFolder::SetAside(path, "damaged"));
      options.warn(absl::StrCat(
          "skipping ", path.string(),
          ", which is damaged and now ends in .damaged: ", progress.status().message()));
    }
  }
  if (options.chosen.empty()) return std::nullopt;
  return LoadChosen(options);
}

}  // namespace rankwatch

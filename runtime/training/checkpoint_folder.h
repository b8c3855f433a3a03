#ifndef RANKWATCH_RUNTIME_TRAINING_CHECKPOINT_FOLDER_H_
#define RANKWATCH_RUNTIME_TRAINING_CHECKPOINT_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "runtime/training/safetensors.h"

namespace rankwatch {

// A folder of files named step-N.safetensors, which one process at a time may use. Other files in
// it are left alone. All of this blocks on the disk.
class CheckpointFolder {
 public:
  // Creates it if need be, and removes what a killed writer left.
  static absl::StatusOr<CheckpointFolder> Open(const std::filesystem::path& path);

  // By step.
  std::map<int64_t, std::filesystem::path> List() const;
  std::filesystem::path PathOf(int64_t step) const;

  // Only once the new one is safe are all but the last `keep` removed.
  absl::Status Add(int64_t step, const TensorFile& file, int keep) const;

  // Renames a checkpoint to NAME.SUFFIX, with a number if that is taken, and returns the new path.
  // There it is neither loaded, counted nor removed.
  static absl::StatusOr<std::filesystem::path> SetAside(const std::filesystem::path& checkpoint,
                                                        std::string_view suffix);

  // Holds the --resume-from that the folder's checkpoints follow on from.
  std::filesystem::path choice_path() const { return path_ / ".resumed-from"; }

 private:
  CheckpointFolder(std::filesystem::path path, UniqueFd lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::map<int64_t, std::filesystem::path> Find(std::string_view suffix) const;

  std::filesystem::path path_;
  UniqueFd lock_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_CHECKPOINT_FOLDER_H_

#ifndef RANKWATCH_RUNTIME_TRAINING_CHECKPOINT_WRITER_H_
#define RANKWATCH_RUNTIME_TRAINING_CHECKPOINT_WRITER_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/training/checkpoint_folder.h"
#include "runtime/training/snapshot.h"

namespace rankwatch {

// Writes checkpoints on a thread of its own. Training stalls for one copy of the state and never
// for the disk: of two snapshots one is always free, or holds an older state that is still waiting
// for its turn and is then dropped. For one caller at a time.
class CheckpointWriter {
 public:
  struct Options {
    std::vector<Tensor> tensors;
    std::map<std::string, std::string> metadata;
    int keep;
    // Called on the writer's thread for each that could not be written.
    std::function<void(const absl::Status&)> on_error;
  };

  static absl::StatusOr<std::unique_ptr<CheckpointWriter>> Start(CheckpointFolder folder,
                                                                 Options options);

  // Waits like Finish. What was copied before an abort is sound, and worth keeping.
  ~CheckpointWriter();

  // Copies the state once the stream's work is done. If that is aborted, nothing is saved.
  // OutOfRange means that an earlier state was not finite, and was not written.
  absl::Status Save(Stream& stream, const Progress& progress);

  // Waits for the disk, for ten minutes at most, and returns how the last write went.
  absl::Status Finish();

 private:
  struct Shared;
  explicit CheckpointWriter(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

  const std::shared_ptr<Shared> shared_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_CHECKPOINT_WRITER_H_

#ifndef RANKWATCH_PROGRESS_BOARD_H_
#define RANKWATCH_PROGRESS_BOARD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace rankwatch {

// The launcher's side of the progress records of one node and attempt. They are in a file with no
// name, which the kernel frees however the job ends.
class ProgressBoard {
 public:
  static absl::StatusOr<ProgressBoard> Create(int ranks);

  // The rank's value of RANKWATCH_PROGRESS.
  std::string Locator(int local_rank) const;

  std::optional<int64_t> LastStep(int local_rank) const;

 private:
  explicit ProgressBoard(UniqueFd file) : file_(std::move(file)) {}

  UniqueFd file_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_BOARD_H_

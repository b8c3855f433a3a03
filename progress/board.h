#ifndef RANKWATCH_PROGRESS_BOARD_H_
#define RANKWATCH_PROGRESS_BOARD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "progress/fault.h"
#include "progress/record.h"

namespace rankwatch {

// The launcher's side of the progress records of one node and attempt. They are in a file with no
// name, which the kernel frees however the job ends.
class ProgressBoard {
 public:
  static absl::StatusOr<ProgressBoard> Create(int ranks);

  // The rank's value of RANKWATCH_PROGRESS.
  std::string Locator(int local_rank) const;

  // Has the rank commit `fault` when it reports `step`. Call before the rank starts.
  absl::Status StageFault(int local_rank, InjectedFault fault, int64_t step);

  // Tells the ranks to stop, in the first step in which none of them has yet been told to go on.
  // Later calls change nothing.
  void AnnounceStop();

  // A copy of the record, or nullopt if it is ruined. The rank may have written anything to it.
  std::optional<RankwatchProgressRecord> Read(int local_rank) const;

 private:
  ProgressBoard(UniqueFd file, int ranks) : file_(std::move(file)), ranks_(ranks) {}
  absl::Status Write(int local_rank, const RankwatchProgressRecord& record);
  void SetStopStep(int64_t step);

  UniqueFd file_;
  int ranks_;
  bool stop_announced_ = false;
};

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_BOARD_H_

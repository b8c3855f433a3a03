#ifndef RANKWATCH_RUNTIME_TRAINING_PHASE_TIMER_H_
#define RANKWATCH_RUNTIME_TRAINING_PHASE_TIMER_H_

#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/job.h"

namespace rankwatch {

enum class Phase { kData, kForward, kBackward, kWaiting, kOptimizer, kCheckpoint };

// Adds up where a rank's time goes. The host runs ahead of the device, so the borders between
// phases are marked in the stream, and are read once that has been waited for.
class PhaseTimer {
 public:
  explicit PhaseTimer(Stream& stream) : stream_(stream) {}

  // From this point of the stream on, time counts towards `phase`.
  absl::Status Begin(Phase phase);
  // Call when the stream is idle.
  absl::Status Collect();

  // A table of the milliseconds in each of `steps`, with a row for each rank. All ranks must call
  // it.
  absl::StatusOr<std::string> Summarize(Job& job, int64_t steps);

 private:
  static constexpr int kPhases = 6;

  Stream& stream_;
  std::vector<std::pair<Phase, std::unique_ptr<Event>>> marks_;
  std::array<double, kPhases> seconds_ = {};
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_PHASE_TIMER_H_

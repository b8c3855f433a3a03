#ifndef RANKWATCH_RUNTIME_TRAINING_PROGRESS_LINE_H_
#define RANKWATCH_RUNTIME_TRAINING_PROGRESS_LINE_H_

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace rankwatch {

// Words the progress of training. It reads no clock.
class ProgressLine {
 public:
  ProgressLine(int64_t first_step, int64_t total_steps, TimePoint now)
      : first_step_(first_step), total_steps_(total_steps), start_(now), last_line_(now) {}

  // "step 50/300  loss 0.5120  9800 samples/s  3 s left", about once a second and for the first and
  // last steps; else empty. The loss and the rate are over the steps since the line before.
  std::string AfterStep(int64_t step, int samples, double loss, TimePoint now);

  // "trained on 38400 samples in 3.92 s: 9796 samples/s"
  std::string Summary(TimePoint now) const;

 private:
  const int64_t first_step_;
  const int64_t total_steps_;
  const TimePoint start_;
  TimePoint last_line_;
  int64_t all_samples_ = 0;
  int64_t steps_ = 0;  // Since the last line, as are the next two.
  int64_t samples_ = 0;
  double loss_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_PROGRESS_LINE_H_

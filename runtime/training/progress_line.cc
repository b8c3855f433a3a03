#include "runtime/training/progress_line.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"

namespace rankwatch {
namespace {

std::string FormatTimeLeft(double seconds) {
  if (seconds < 100) return absl::StrFormat("%.0f s", std::ceil(seconds));
  return seconds < 6000 ? absl::StrFormat("%.0f min", seconds / 60)
                        : absl::StrFormat("%.1f h", seconds / 3600);
}

}  // namespace

std::string ProgressLine::AfterStep(int64_t step, int samples, double loss, TimePoint now) {
  ++steps_;
  samples_ += samples;
  all_samples_ += samples;
  loss_ += loss * samples;
  if (now - last_line_ < 1s && step != first_step_ + 1 && step != total_steps_) return "";
  const double seconds = ToSeconds(now - std::exchange(last_line_, now));
  const auto recent = static_cast<double>(std::exchange(samples_, 0));
  const double seconds_a_step = seconds / static_cast<double>(std::exchange(steps_, 0));
  return absl::StrFormat("step %d/%d  loss %.4f  %.0f samples/s  %s left", step, total_steps_,
                         std::exchange(loss_, 0) / recent, recent / seconds,
                         FormatTimeLeft(seconds_a_step * static_cast<double>(total_steps_ - step)));
}

std::string ProgressLine::Summary(TimePoint now) const {
  const double seconds = ToSeconds(now - start_);
  return absl::StrFormat("trained on %d samples in %.2f s: %.0f samples/s", all_samples_, seconds,
                         static_cast<double>(all_samples_) / seconds);
}

}  // namespace rankwatch

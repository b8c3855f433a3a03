#include "runtime/training/phase_timer.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace rankwatch {

absl::Status PhaseTimer::Begin(Phase phase) {
  RW_ASSIGN_OR_RETURN(std::unique_ptr<Event> event, stream_.Record(Timing::kOn));
  marks_.emplace_back(phase, std::move(event));
  return absl::OkStatus();
}

absl::Status PhaseTimer::Collect() {
  if (marks_.empty()) return absl::OkStatus();
  for (size_t i = 1; i < marks_.size(); ++i) {
    RW_ASSIGN_OR_RETURN(const Duration time, marks_[i].second->Since(*marks_[i - 1].second));
    seconds_[static_cast<int>(marks_[i - 1].first)] += ToSeconds(time);
  }
  marks_.erase(marks_.begin(), marks_.end() - 1);
  return absl::OkStatus();
}

absl::StatusOr<std::string> PhaseTimer::Summarize(Job& job, int64_t steps) {
  RW_RETURN_IF_ERROR(Begin(Phase::kData));
  RW_RETURN_IF_ERROR(stream_.Synchronize());
  RW_RETURN_IF_ERROR(Collect());
  RW_ASSIGN_OR_RETURN(
      const Buffer buffer,
      job.device().Allocate(job.world_size() * sizeof(seconds_), MemoryKind::kHost));
  auto* all = buffer.data<double>();
  double* own = all + job.rank() * kPhases;
  std::ranges::copy(seconds_, own);
  RW_RETURN_IF_ERROR(job.world().AllGather(own, all, kPhases, DataType::kF64));

  std::string table = "ms a step";
  for (const char* name : {"data", "forward", "backward", "waiting", "optimizer", "checkpoint"}) {
    absl::StrAppendFormat(&table, " %10s", name);
  }
  for (int i = 0; i < job.world_size() * kPhases; ++i) {
    if (i % kPhases == 0) absl::StrAppendFormat(&table, "\nrank %-4d", i / kPhases);
    absl::StrAppendFormat(&table, " %10.3f", all[i] * 1e3 / static_cast<double>(steps));
  }
  return table;
}

}  // namespace rankwatch

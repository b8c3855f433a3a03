#include "launcher/agent/monitor/progress_watch.h"

#include <algorithm>
#include <random>
#include <utility>

#include <cmath>
#include <cstdlib>
#include <ranges>
#include "absl/strings/str_cat.h"
#include "base/procfs.h"
#include "launcher/agent/ranks/probe_to_proto.h"
#include "progress/runtime_state.h"

namespace rankwatch {
namespace {

constexpr Duration kPulseInterval = 1s;
// While steps are reported, to sample the waits. A look at a rank takes about 20 µs.
constexpr Duration kSampleInterval = 50ms;
constexpr Duration kSampleIntervalPerRank = 4ms;
// Until then, the looks only have to find when the first step begins.
constexpr int kSlowerBeforeSteps = 3;
// The share of waiting is an average over about this many looks.
constexpr double kLooksAveraged = 100;
// Longer stretches give surer figures, so they grow with the job's age.
constexpr Duration kShortestStretch = 2s;
constexpr Duration kLongestStretch = 60s;
constexpr int kStretchesPerAge = 20;
constexpr int64_t kFewestSteps = 4;
constexpr int kFewestLooks = 30;

constexpr size_t kPlacesCounted = 64;
constexpr size_t kProgressTimesKept = 3;
constexpr int64_t kProgressTimesApartMs = 1000;

int64_t NumberAfter(std::string_view label, const std::string& text) {
  const size_t start = text.find(label);
  return start == std::string::npos ? 0 : std::strtoll(&text[start + label.size()], nullptr, 10);
}

// A rank that has been frozen could never end its excuse.
bool IsExcused(const RankwatchProgressRecord& record, const proto::Rank& rank, TimePoint now) {
  return record.excused_until_ms > ToMilliseconds(now.time_since_epoch()) && !rank.has_ending() &&
         ReadProcessStat(rank.pid()).value_or(ProcessStat()).state != 'T';
}

}  // namespace

ProgressWatch::ProgressWatch(const AgentContext& context, const AttemptRecord& record,
                             RankLauncher& launcher, std::function<void(proto::Pulse)> on_pulse)
    : context_(context),
      record_(record),
      launcher_(launcher),
      on_pulse_(std::move(on_pulse)),
      ranks_(context.spec.local_ranks) {
  next_tick_ = context_.loop.After(kSampleInterval * 2, [this] { Tick(); });
}

Duration ProgressWatch::QuietTime() {
  Look();
  return quiet_;
}

void ProgressWatch::Tick() {
  Look();
  const Duration timeout =
      context_.spec.hang_timeout > 0s ? context_.spec.hang_timeout : context_.spec.hang_warning;
  const Duration pulse_interval =
      timeout > 0s ? std::clamp(timeout / 8, kSampleInterval, kPulseInterval) : kPulseInterval;
  if (last_look_ >= next_pulse_) {
    next_pulse_ = last_look_ + pulse_interval;
    proto::Pulse pulse;
    pulse.set_quiet_ms(ToMilliseconds(quiet_));
    if (steps_) pulse.set_step(steps_->step());
    for (int local = 0; local < std::ssize(ranks_); ++local) {
      const ProbeHeader probe = launcher_.ProbeHeaderOf(local);
      if (probe.group_count > 0) pulse.set_has_calls(true);
      const Rank& rank = ranks_[local];
      proto::RankVitals& vitals = *pulse.add_vitals();
      vitals.set_rank(record_.rank(local).rank());
      vitals.set_has_ended(rank.mark.ended);
      if (rank.mark.step >= 0) vitals.set_step(rank.mark.step);
      if (rank.waiting) vitals.set_wait_percent(static_cast<int>(std::lround(100 * *rank.waiting)));
      if (const auto not_finite = NotFiniteOf(probe, record_.rank(local).rank()))
        *pulse.add_not_finite() = *not_finite;
    }
    EndStretch(pulse);
    on_pulse_(std::move(pulse));
  }
  // At random, or the looks could fall in with the steps and always see the same part.
  static std::minstd_rand random(std::random_device{}());
  const Duration mean =
      std::max<Duration>(kSampleInterval, kSampleIntervalPerRank * ranks_.size()) *
      (stretch_start_ ? 1 : kSlowerBeforeSteps);
  const Duration pause = std::min(next_pulse_ - last_look_,
                                  mean / 2 + mean * static_cast<int>(random() % 1000) / 1000);
  next_tick_ = context_.loop.After(pause, [this] { Tick(); });
}

void ProgressWatch::Look() {
  const TimePoint now = Clock::now();
  const Duration since_last_look = now - std::exchange(last_look_, now);
  quiet_ += RunningTime(since_last_look);
  // Output that a slow disk or console holds back is no silence of the job's.
  if (launcher_.HoldsOutputBack()) quiet_ = {};
  // Whatever keeps ranks from starting has a deadline of its own.
  if (launcher_.is_forking() || record_.rank(0).pid() == 0) quiet_ = {};
  for (int local = 0; local < std::ssize(ranks_); ++local) {
    const RankwatchProgressRecord record = launcher_.RecordOf(local);
    const ProbeHeader probe = launcher_.ProbeHeaderOf(local);
    Mark mark = {
        .step = record.magic != 0 && record.step >= 0 ? record.step : StepOf(probe).value_or(-1),
        .step_is_relative = !(record.magic != 0 && record.step >= 0) &&
                            probe.step_source == ProbeHeader::kOptimizer,
        .saving_us = SavingTimeOf(probe),
        .probe_events = probe.events,
        .excused_until_ms = record.excused_until_ms,
        .ended = record_.rank(local).has_ending()};
    if (IsExcused(record, record_.rank(local), now)) quiet_ = {};
    for (const RankwatchCollective& call : record.runtime.collectives) {
      if (call.state == static_cast<uint32_t>(CallState::kDone))
        mark.last_finished = std::max(mark.last_finished, call.order);
    }
    Rank& rank = ranks_[local];
    const bool is_measured = !mark.ended && (mark.step >= 0 || probe.group_count > 0);
    const bool waits = is_measured && WaitsForPeers(local, probe, record.runtime);
    const bool has_moved = std::exchange(rank.mark, mark) != mark;
    if (has_moved) chatter_.NoteMove();
    const bool wrote = Wrote(local);
    // Telling progress from chatter reads /proc, which a rank that has moved need not pay for.
    if (has_moved || WroteProgress(local, probe, wrote, waits)) {
      quiet_ = {};
      NoteProgress(local, record_.Elapsed(now));
    }
    if (is_measured) {
      const double before = rank.waiting.value_or(0);
      rank.waiting = before + ((waits ? 1 : 0) - before) /
                                  std::min(static_cast<double>(++rank.looks), kLooksAveraged);
    }
    if (mark.step < 0 || mark.ended) continue;
    if (!stretch_start_) stretch_start_ = now;
    Stretch& stretch = rank.stretch;
    ++stretch.looks;
    stretch.looks_waiting += waits ? 1 : 0;
    stretch.looks_loading += !waits && probe.activity == proto::Probe::LOADING ? 1 : 0;
    if (!waits && stretch.looks_by_place.size() < kPlacesCounted)
      ++stretch.looks_by_place[MainPlaceOf(probe)];
  }
  if (!steps_have_ended_) NoteSteps(since_last_look);
}

void ProgressWatch::NoteSteps(Duration since_last_look) {
  const Mark mark = std::ranges::max(ranks_ | std::views::transform(&Rank::mark), {}, &Mark::step);
  if (mark.step < 0 || (steps_ && steps_->step() == mark.step)) return;
  // It began at some time since the last look, and later if several steps have passed.
  const int64_t passed = steps_ ? std::clamp<int64_t>(mark.step - steps_->step(), 1, 1000) : 1;
  const int64_t at_ms = record_.Elapsed(last_look_ - since_last_look / (2 * passed));
  if (!steps_) {
    steps_.emplace().set_first_step(mark.step);
    steps_->set_first_at_ms(at_ms);
  }
  steps_->set_step(mark.step);
  steps_->set_at_ms(at_ms);
  steps_->set_is_relative(mark.step_is_relative);
  const int64_t checkpoints_us = std::ranges::max(
      ranks_ | std::views::transform([](const Rank& rank) { return rank.mark.saving_us; }));
  steps_->set_saving_us(checkpoints_us + context_.snapshot_time_us());
}

void ProgressWatch::EndSteps() {
  if (!steps_have_ended_) Look();
  steps_have_ended_ = true;
}

void ProgressWatch::NoteProgress(int local, int64_t at_ms) {
  launcher_.tracebacks(local).NoteProgress(at_ms);
  std::vector<int64_t>& times = ranks_[local].progress_at_ms;
  if (!times.empty() && at_ms - times.back() < kProgressTimesApartMs) return;
  if (times.size() == kProgressTimesKept) times.erase(times.begin());
  times.push_back(at_ms);
}

void ProgressWatch::AddProgressTimes(proto::Node& node) const {
  for (proto::Rank& rank : *node.mutable_ranks()) {
    const std::vector<int64_t>& times = ranks_[rank.local_rank()].progress_at_ms;
    rank.mutable_progress_at_ms()->Assign(times.begin(), times.end());
  }
}

// Whether it has written anything since the last look, other than PyTorch's own complaints.
bool ProgressWatch::Wrote(int local) {
  const WatchdogReader& lines = launcher_.tracebacks(local).watchdog();
  const Output now = {.stdout_bytes = launcher_.BytesWritten(local, StandardStream::kStdout),
                      .stderr_bytes = launcher_.BytesWritten(local, StandardStream::kStderr),
                      .complaints = lines.complaints(),
                      .other_lines = lines.other_lines()};
  const Output before = std::exchange(ranks_[local].output, now);
  return now.stdout_bytes != before.stdout_bytes || now.other_lines != before.other_lines ||
         (now.stderr_bytes != before.stderr_bytes && now.complaints == before.complaints);
}

bool ProgressWatch::WroteProgress(int local, const ProbeHeader& probe, bool wrote, bool waits) {
  Rank& rank = ranks_[local];
  if ((probe.group_count <= 0 && probe.step <= 0) || probe.pid <= 0 || probe.pid > INT32_MAX)
    return wrote;
  // Output reaches us a moment after it was written, so the look before the last one counts too.
  const auto pid = static_cast<pid_t>(probe.pid);
  std::shift_left(rank.efforts.begin(), rank.efforts.end(), 1);
  const Effort& before = rank.efforts.front();
  const Effort& now = rank.efforts.back() = {
      last_look_, NumberAfter("", ReadProcFile(pid, "schedstat")),
      NumberAfter("syscw: ", ReadProcFile(pid, absl::StrCat("task/", pid, "/io"))),
      NumberAfter("syscw: ", ReadProcFile(pid, "io"))};
  if (!wrote) return false;
  // A kernel that keeps no such figures gives nothing, or zeros.
  if (now.main_run_ns == 0 || now.writes == 0 || now.main_writes != before.main_writes) return true;
  // A loader wakes only to poll, and its workers may report on a wait.
  const bool is_waiting = waits || probe.activity == proto::Probe::LOADING;
  const bool is_busy = (now.main_run_ns - before.main_run_ns) * 1ns > (now.at - before.at) / 20;
  const bool is_from_child = now.writes == before.writes;
  if (!is_waiting && (is_busy || is_from_child)) return true;
  using enum ChatterFilter::MainThread;
  return chatter_.IsProgress(launcher_.LastLines(local), waits ? kWaitsForPeers : kIdle);
}

bool ProgressWatch::WaitsForPeers(int local, const ProbeHeader& probe,
                                  const RankwatchRuntimeRecord& runtime) const {
  if (probe.group_count > 0) return probe.activity == proto::Probe::WAITING;
  bool has_calls = false;
  for (const RankwatchCollective& call : runtime.collectives) {
    if (call.order != 0 && call.state == static_cast<uint32_t>(CallState::kRunning)) return true;
    has_calls |= call.order != 0;
  }
  // With no record, go by the main thread: it waits for Gloo's threads on a futex.
  return !has_calls &&
         ReadProcFile(record_.rank(local).pid(), "wchan").find("futex") != std::string::npos;
}

void ProgressWatch::EndStretch(proto::Pulse& pulse) {
  if (!stretch_start_) return;
  const Duration length = last_look_ - *stretch_start_;
  const auto is_measured = [](const Rank& rank) {
    return rank.stretch.looks >= kFewestLooks &&
           rank.mark.step - kFewestSteps >= rank.stretch.first_step;
  };
  if (length <
          std::clamp((last_look_ - start_) / kStretchesPerAge, kShortestStretch, kLongestStretch) ||
      std::ranges::none_of(ranks_, is_measured)) {
    return;
  }
  stretch_start_ = last_look_;
  for (int local = 0; local < std::ssize(ranks_); ++local) {
    const int64_t step = ranks_[local].mark.step;
    const Stretch stretch = std::exchange(ranks_[local].stretch, {.first_step = step});
    if (stretch.first_step < 0 || stretch.looks == 0 || step <= stretch.first_step) continue;
    proto::Pace& pace = *pulse.add_paces();
    pace.set_rank(record_.rank(local).rank());
    pace.set_step_us(length / 1us / (step - stretch.first_step));
    pace.set_own_us(pace.step_us() * (stretch.looks - stretch.looks_waiting) / stretch.looks);
    pace.set_loader_us(pace.step_us() * stretch.looks_loading / stretch.looks);
    const auto commonest = std::ranges::max_element(stretch.looks_by_place, {},
                                                    [](const auto& place) { return place.second; });
    if (commonest != stretch.looks_by_place.end()) pace.set_place(commonest->first);
  }
}

}  // namespace rankwatch

#ifndef RANKWATCH_LAUNCHER_AGENT_MONITOR_PROGRESS_WATCH_H_
#define RANKWATCH_LAUNCHER_AGENT_MONITOR_PROGRESS_WATCH_H_

#include <functional>
#include <optional>
#include <vector>

#include <array>
#include <map>
#include <string>
#include "launcher/agent/agent_context.h"
#include "launcher/agent/attempt_record.h"
#include "launcher/agent/monitor/chatter_filter.h"
#include "launcher/agent/ranks/rank_launcher.h"

namespace rankwatch {

// Looks at this node's ranks from time to time, without stopping them, and measures how long they
// have been quiet and how their steps divide into work and waiting.
class ProgressWatch {
 public:
  // All must outlive this.
  ProgressWatch(const AgentContext& context, const AttemptRecord& record, RankLauncher& launcher,
                std::function<void(proto::Pulse)> on_pulse);

  // Looks once more first.
  Duration QuietTime();

  // Fills in each rank's progress_at_ms.
  void AddProgressTimes(proto::Node& node) const;

  // Nullopt until a rank has begun a step.
  const std::optional<proto::StepTimes>& steps() const { return steps_; }
  // Looks for the last time: steps that follow a failure or a stop do not count.
  void EndSteps();

 private:
  // Equal for as long as the rank makes no progress.
  struct Mark {
    int64_t step = -1;
    bool step_is_relative = false;
    int64_t saving_us = 0;
    uint64_t last_finished = 0;
    int64_t probe_events = 0;
    int64_t excused_until_ms = 0;
    bool ended = false;

    bool operator==(const Mark&) const = default;
  };
  struct Stretch {
    int64_t first_step = -1;
    int looks = 0;
    int looks_waiting = 0;
    int looks_loading = 0;
    std::map<std::string, int> looks_by_place;  // Of those in which it did not wait.
  };
  struct Output {
    uint64_t stdout_bytes = 0;
    uint64_t stderr_bytes = 0;
    uint64_t complaints = 0;  // As in WatchdogReader.
    uint64_t other_lines = 0;
  };
  struct Effort {
    TimePoint at;
    int64_t main_run_ns = 0;
    int64_t main_writes = 0;
    int64_t writes = 0;  // Of all its threads.
  };
  struct Rank {
    Mark mark;
    Output output;
    std::vector<int64_t> progress_at_ms;
    std::array<Effort, 3> efforts;  // At the last looks that found it where it was.
    Stretch stretch;
    int64_t looks = 0;
    std::optional<double> waiting;  // The share of its recent looks.
  };

  void Tick();
  void Look();
  void NoteSteps(Duration since_last_look);
  void NoteProgress(int local, int64_t at_ms);
  bool Wrote(int local);
  bool WroteProgress(int local, const ProbeHeader& probe, bool wrote, bool waits);
  bool WaitsForPeers(int local, const ProbeHeader& probe,
                     const RankwatchRuntimeRecord& runtime) const;
  void EndStretch(proto::Pulse& pulse);

  const AgentContext& context_;
  const AttemptRecord& record_;
  RankLauncher& launcher_;
  const std::function<void(proto::Pulse)> on_pulse_;
  std::vector<Rank> ranks_;
  ChatterFilter chatter_;
  const TimePoint start_ = Clock::now();
  TimePoint last_look_ = start_;
  TimePoint next_pulse_ = start_;
  std::optional<TimePoint> stretch_start_;  // From the first step on.
  Duration quiet_ = {};
  std::optional<proto::StepTimes> steps_;
  bool steps_have_ended_ = false;
  Subscription next_tick_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_MONITOR_PROGRESS_WATCH_H_

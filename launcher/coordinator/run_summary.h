#ifndef RANKWATCH_LAUNCHER_COORDINATOR_RUN_SUMMARY_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_RUN_SUMMARY_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace rankwatch {

// The attempts of a run, why each ended, and the time that each failure cost: from the job's last
// progress until it was back at the same step or, where no steps are reported, until its ranks were
// up again. It reads no clock, and its memory does not grow with the run.
class RunSummary {
 public:
  void RanksAreUp(TimePoint now);
  void Reached(int64_t step, TimePoint now);

  struct Ending {
    int attempt;
    std::string kind;   // "CRASH"
    std::string cause;  // The verdict's summary.
    TimePoint last_progress;
    std::optional<int64_t> step;
  };
  void Interrupted(Ending ending);

  // Empty for a run of one attempt.
  std::vector<std::string> Describe(int attempts, bool succeeded, TimePoint now);

 private:
  struct Loss {
    Ending ending;
    Duration lost;
  };
  struct Total {
    int count = 0;
    Duration lost = {};
  };

  void Recovered(TimePoint now);

  std::optional<Ending> open_;
  std::deque<Loss> recent_;
  std::map<std::string, Total> by_kind_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_RUN_SUMMARY_H_

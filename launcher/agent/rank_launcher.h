#ifndef RANKWATCH_LAUNCHER_AGENT_RANK_LAUNCHER_H_
#define RANKWATCH_LAUNCHER_AGENT_RANK_LAUNCHER_H_

#include <sys/types.h>

#include <map>
#include <utility>

#include "absl/status/statusor.h"
#include "launcher/agent/services.h"
#include "launcher/agent/shim_listener.h"
#include "launcher/output/rank_stream.h"
#include "progress/board.h"

namespace rankwatch {

// Starts the ranks of one attempt, and owns what they write to: their pipes and progress records.
class RankLauncher {
 public:
  RankLauncher(const Services& services, int attempt, proto::Start start);

  // `shim` is null to run without it.
  absl::StatusOr<pid_t> Launch(int local_rank, const ShimListener* shim);

  // Takes the last of the output, once the ranks are gone.
  void FinishOutput();

  // Update the rank's record with its last step and its runtime's state, and with that and its
  // last output. Secrets are still in there.
  void ReadProgress(proto::Rank& rank) const;
  void Describe(proto::Rank& rank);

  // Null if the job runs without.
  ProgressBoard* progress() { return progress_.ok() ? &*progress_ : nullptr; }

 private:
  RankStream::Destinations DestinationsOf(int local_rank, StandardStream stream);

  const Services& services_;
  const int attempt_;
  const proto::Start start_;
  absl::StatusOr<ProgressBoard> progress_;
  std::map<StandardStream, RunLog::File> filtered_logs_;
  std::map<std::pair<int, StandardStream>, RankStream> streams_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_RANK_LAUNCHER_H_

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

  // Updates the last step and last output in the rank's record. Secrets are still in there.
  void Describe(proto::Rank& rank);

 private:
  RankStream::Destinations DestinationsOf(int local_rank, Stream stream);

  const Services& services_;
  const int attempt_;
  const proto::Start start_;
  const absl::StatusOr<ProgressBoard> progress_;  // The job can run without.
  std::map<Stream, RunLog::File> filtered_logs_;
  std::map<std::pair<int, Stream>, RankStream> streams_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_RANK_LAUNCHER_H_

#ifndef RANKWATCH_LAUNCHER_COORDINATOR_RANK_MONITOR_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_RANK_MONITOR_H_

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "launcher/coordinator/call_audit.h"
#include "proto/runtime.pb.h"

namespace rankwatch {

// Finds what no single rank of an attempt can see: calls that differ, and ranks that wait for one
// that has gone. It has no clock and no network; not thread-safe.
class RankMonitor {
 public:
  explicit RankMonitor(int world_size) : world_size_(world_size) {}

  // Returns a reason to end the attempt, if the update holds or reveals one.
  std::optional<proto::Failure> Update(const proto::RankUpdate& update);

  // The rank's connection has closed, whether or not it said that it was leaving.
  void Disconnected(int rank) { departures_.try_emplace(rank); }

  bool mismatch_found() const { return mismatch_ || audit_.mismatch(); }

  // Sets the report's mismatch and stall. They are complete once all ranks have aborted.
  void AddFindings(proto::Report& report) const;

 private:
  struct Waits {
    std::vector<proto::Wait> calls;
    bool is_final = false;
    bool needs_departed = false;
  };

  std::vector<int> PeersOf(const proto::Wait& wait) const;
  std::vector<int> DepartedPeers(const proto::Wait& wait) const;
  void FindDesertion(const proto::RankUpdate& update);
  proto::Stall DescribeStall() const;

  int world_size_;
  CallAudit audit_;
  std::optional<proto::Mismatch> mismatch_;  // From a back end.
  std::map<int, proto::Departure> departures_;
  std::map<int, Waits> waits_;
  // The wait that ended the attempt.
  struct Stalled {
    int rank;
    proto::Wait wait;
    std::optional<int64_t> timeout_ms;
    std::vector<int> departed;
  };
  std::optional<Stalled> stalled_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_RANK_MONITOR_H_

#ifndef RANKWATCH_LAUNCHER_COORDINATOR_ID_BROKER_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_ID_BROKER_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "proto/broker.pb.h"

namespace rankwatch {

// Hands each communicator's id from its first member to the others, as proto/broker.proto
// describes. Ids are opaque, are handed out once, and die with their attempt. A state machine
// with no clock and no network; not thread-safe.
class IdBroker {
 public:
  using Reply = std::function<void(const absl::StatusOr<proto::ExchangeIdResponse>&)>;

  void BeginAttempt(int attempt, int world_size);
  // Fails the waiting requests, and those still to come in this attempt.
  void AbortAttempt();
  void RankEnded(int rank);

  // `reply` is called exactly once, now or later.
  void Exchange(const proto::ExchangeIdRequest& request, TimePoint now, const Reply& reply);

  // Call Expire at this time.
  std::optional<TimePoint> NextDeadline() const;
  void Expire(TimePoint now);

 private:
  using Key = std::pair<std::string, int>;  // Name and use.

  struct Round {
    std::vector<int> members;
    bool from_all;
    std::map<int, std::string> ids;  // By rank.
    std::map<int, Reply> waiting;    // By rank.
    TimePoint deadline = TimePoint::max();
  };
  struct Outcome {
    int use;
    absl::Status status;
  };

  absl::StatusOr<std::vector<int>> MembersOf(const proto::ExchangeIdRequest& request) const;
  absl::Status CheckAdmissible(const proto::ExchangeIdRequest& request) const;
  absl::Status CheckAgainst(const Round& round, const proto::ExchangeIdRequest& request,
                            const std::vector<int>& members) const;
  // Ends each open round for which `judge` returns an error.
  void FailRounds(const std::function<absl::Status(const Round&)>& judge);
  void Finish(const Key& key, const absl::Status& status);

  int attempt_ = -1;
  int world_size_ = 0;
  bool aborted_ = false;
  std::set<int> ended_ranks_;
  std::map<Key, Round> open_;
  std::map<std::string, Outcome> last_outcome_;  // By name, for those who come late.
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_ID_BROKER_H_

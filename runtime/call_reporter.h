#ifndef RANKWATCH_RUNTIME_CALL_REPORTER_H_
#define RANKWATCH_RUNTIME_CALL_REPORTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/backend.h"
#include "proto/runtime.pb.h"

namespace rankwatch {

// Turns what the trackers of a rank's groups know into updates for the coordinator, and notices a
// call that takes too long. It reads no clock; not thread-safe.
class CallReporter {
 public:
  explicit CallReporter(int world_size) : world_size_(world_size) {}

  void Add(std::shared_ptr<Group> group) { watched_.push_back({std::move(group)}); }

  // Call often. Returns a description of a call that has now outlasted its group's timeout.
  std::optional<std::string> Observe(TimePoint now);

  // The calls since the last update, and the waits that were first observed before `since`, the
  // longest first.
  proto::RankUpdate NextUpdate(TimePoint since);

  std::optional<proto::Mismatch> FindMismatch() const;
  bool AnyCallPending() const;

  void AddCallsMade(proto::RankUpdate& update) const;

  // Both end the groups for good.
  void Depart();
  void Abort();

 private:
  struct Watched {
    std::shared_ptr<Group> group;
    std::optional<uint64_t> oldest_ticket;
    TimePoint oldest_since;
    Duration waited = {};
    std::map<std::string, uint64_t> logged;  // By channel.
  };

  static void AddLogs(Watched& watched, proto::RankUpdate& update);
  std::vector<proto::Wait> WaitsOf(const Group& group) const;

  const int world_size_;
  std::vector<Watched> watched_;
  TimePoint last_look_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_CALL_REPORTER_H_

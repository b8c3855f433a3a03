#ifndef RANKWATCH_LAUNCHER_COORDINATOR_CALL_AUDIT_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_CALL_AUDIT_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "proto/runtime.pb.h"

namespace rankwatch {

// Compares the calls that ranks made, for the back ends that would hang or return garbage if they
// differed. It keeps a call only until all its ranks have reported it. Not thread-safe.
class CallAudit {
 public:
  void Add(int rank, const proto::CallLog& log);

  // The first that was found. Ranks that report later are added to it.
  const std::optional<proto::Mismatch>& mismatch() const { return mismatch_; }

 private:
  struct Expected {
    std::shared_ptr<const std::string> call;  // Null if no log has covered it yet.
    int reports = 0;
  };
  struct Channel {
    uint64_t first_sequence = 1;
    std::deque<Expected> calls;
    std::map<int, uint64_t> reported_up_to;  // By rank.
  };

  void AddToMismatch(int rank, const std::string& call);

  std::map<std::string, Channel> channels_;
  std::optional<proto::Mismatch> mismatch_;
  std::string mismatch_channel_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_CALL_AUDIT_H_

// What a way of moving data must implement, and what it is given. Programs use communicator.h.
//
// A failure is not returned but raised on the group's halt, and then all work stops where it is.

#ifndef RANKWATCH_COLLECTIVES_BACKEND_H_
#define RANKWATCH_COLLECTIVES_BACKEND_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/call_tracker.h"
#include "device/device.h"

namespace rankwatch {

// Lets the members of a group talk before they are connected. All must make the same calls, which
// block until they have, and end at the group's timeout or when the halt is raised.
class Bootstrap {
 public:
  using Create = std::function<absl::StatusOr<std::string>()>;

  virtual ~Bootstrap() = default;

  // The first member alone calls `create`.
  virtual absl::StatusOr<std::string> Broadcast(const Create& create) = 0;
  virtual absl::StatusOr<std::vector<std::string>> AllGather(const std::string& own) = 0;
};

// One rank's view of the ranks behind a communicator.
struct Group {
  enum class Phase { kConnecting, kConnected, kLeft };

  const std::string name;
  const std::string key;           // The same on all members, and on no other group.
  const std::vector<int> members;  // Their ranks in the job.
  const int rank;                  // An index into members.
  const Duration timeout;
  const std::shared_ptr<Halt> halt;
  const std::unique_ptr<Bootstrap> bootstrap;
  CallTracker calls;
  std::atomic<Phase> phase = Phase::kConnecting;

  int size() const { return static_cast<int>(members.size()); }
};

// A call with its memory, already checked.
struct Request {
  Call call;
  const void* input = nullptr;
  void* output = nullptr;
  std::vector<size_t> counts;  // For kAllGatherUnequal.

  size_t bytes() const { return call.count * SizeOf(call.type); }
};

// Carries the calls of one group, in order, and tells its tracker of them.
class Transport {
 public:
  virtual ~Transport() = default;

  // Without a stream, returns once the call is done or the halt is raised.
  virtual absl::Status Submit(Request request, Stream* stream) = 0;
};

// There is one of each kind in a rank. Thread-safe.
class Backend {
 public:
  struct Traits {
    std::string_view name;
    // It needs neither the coordinator to compare calls, nor Poll, nor its peers in order to close.
    bool self_sufficient;
  };

  virtual ~Backend() = default;

  virtual Traits traits() const = 0;
  virtual absl::StatusOr<std::shared_ptr<Transport>> Connect(std::shared_ptr<Group> group) = 0;

  // Looks for errors and finished calls. It is called every few milliseconds.
  virtual void Poll() {}

  // These end all transports that are left. Both can block, and are run under a deadline. Close
  // comes when all ranks are idle and are closing too; Abort at any time.
  virtual void Close() {}
  virtual void Abort() {}
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_BACKEND_H_

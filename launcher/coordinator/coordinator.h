#ifndef RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "launcher/coordinator/id_broker.h"
#include "proto/control.pb.h"

namespace rankwatch {

// Runs a job across its nodes: numbers the attempts, spreads a failure, gives the one verdict, and
// decides whether to restart. A state machine with no clock and no network, driven by the messages
// of proto/control.proto; not thread-safe.
class Coordinator {
 public:
  struct Options {
    int node_count = 1;
    int max_restarts = 0;
    proto::Job job;  // What all reports of the run have in common.
  };
  // Must not call back into the coordinator.
  using Send = std::function<void(int node, const proto::CoordinatorMessage&)>;

  // `broker` must outlive this.
  Coordinator(Options options, IdBroker& broker, Send send)
      : options_(std::move(options)), broker_(broker), send_(std::move(send)) {}

  // Ignores messages about attempts that are over.
  void Handle(int node, const proto::AgentMessage& message);

 private:
  // An attempt until its report is out, which may be after the next has started.
  struct Attempt {
    std::set<int> started;
    bool aborted = false;
    std::map<int, proto::Ended> ended;
    std::map<int, proto::Explanation> explanations;
  };

  void Prepare();
  void Start(int port);
  void HandleCurrent(int node, const proto::AgentMessage& message, Attempt& attempt);
  void DecideWhatFollows(const Attempt& attempt);
  void PublishIfComplete(int number);
  void PublishChildCrash(int number, const proto::ChildCrash& crash);
  void Publish(proto::Report report);
  proto::Report NewReport(int number) const;
  void Broadcast(const proto::CoordinatorMessage& message);
  proto::CoordinatorMessage NewMessage() const;

  const Options options_;
  IdBroker& broker_;
  const Send send_;
  std::map<int, int> ranks_by_node_;
  int world_size_ = 0;
  int current_ = -1;
  std::map<int, Attempt> attempts_;
  bool stop_requested_ = false;
  std::optional<int> exit_status_;  // Sent once no report is outstanding.
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_H_

#ifndef RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "launcher/coordinator/abort_broadcast.h"
#include "launcher/coordinator/hang_watch.h"
#include "launcher/coordinator/id_broker.h"
#include "launcher/coordinator/rank_monitor.h"
#include "launcher/coordinator/straggler_watch.h"
#include "launcher/coordinator/surveys.h"
#include "proto/control.pb.h"

namespace rankwatch {

// Runs a job across its nodes: numbers the attempts, spreads a failure, gives the one verdict, and
// decides whether to restart. A state machine with no clock and no network, driven by the messages
// of proto/control.proto and proto/runtime.proto; not thread-safe.
class Coordinator {
 public:
  struct Options {
    int node_count = 1;
    int max_restarts = 0;
    HangWatch::Options hangs;
    proto::Job job;  // What all reports of the run have in common.
  };
  // Must not call back into the coordinator.
  using Send = std::function<void(int node, const proto::CoordinatorMessage&)>;

  // `broker` must outlive this.
  Coordinator(Options options, IdBroker& broker, Send send)
      : options_(std::move(options)), broker_(broker), send_(std::move(send)) {}

  // Ignores messages about attempts that are over.
  void Handle(int node, const proto::AgentMessage& message);
  // The agent of a node that had joined is gone. That ends the job.
  void NodeLost(int node);

  // After an error, `reply` is never called.
  absl::Status AwaitAbort(const proto::AwaitAbortRequest& request, AbortBroadcast::Reply reply);
  // The caller of AwaitAbort has gone before its reply, which is called now.
  void RankDisconnected(const proto::AwaitAbortRequest& request);
  absl::StatusOr<proto::RankUpdateReply> Update(const proto::RankUpdate& update);

  // `done` is called exactly once, now or later.
  void Survey(const proto::SurveyRequest& request,
              const std::function<void(absl::StatusOr<proto::Report>)>& done);

 private:
  struct Member {
    proto::Join join;
    int first_rank = 0;
    bool lost = false;
  };
  // An attempt until its report is out, which may be after the next has started.
  struct Attempt {
    RankMonitor monitor;
    HangWatch hangs;
    Surveys surveys;
    StragglerWatch stragglers;
    AbortBroadcast abort;
    std::set<int> started;
    std::map<int, proto::Ended> ended;
    std::map<int, proto::Explanation> explanations;
  };

  void Admit(int node, const proto::Join& join);
  void Prepare();
  void Start(int port, Attempt& attempt);
  void HandleCurrent(int node, const proto::AgentMessage& message, Attempt& attempt);
  void OnPulse(int node, const proto::Pulse& pulse, Attempt& attempt);
  void Notify(proto::Notice notice);
  static void AddFindings(const Attempt& attempt, proto::Report& report);
  void Fail(const proto::Failure& failure, Attempt& attempt);
  void BroadcastAbort(const Attempt& attempt);
  void EndOn(int node, proto::Ended ended, Attempt& attempt);
  void DecideWhatFollows(const Attempt& attempt);
  absl::StatusOr<Attempt*> AttemptOf(int number, int rank);
  void PublishWhatIsComplete();
  void PublishChildCrash(int number, const proto::ChildCrash& crash);
  void Publish(proto::Report report);
  proto::Report NewReport(int number) const;
  void Broadcast(const proto::CoordinatorMessage& message);
  proto::CoordinatorMessage NewMessage() const;

  const Options options_;
  IdBroker& broker_;
  const Send send_;
  std::map<int, Member> members_;  // By node.
  int world_size_ = 0;
  int current_ = -1;
  std::map<int, Attempt> attempts_;
  bool may_restart_ = true;
  std::optional<int> exit_status_;  // Sent once no report is outstanding.
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_H_

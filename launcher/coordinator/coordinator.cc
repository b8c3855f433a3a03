#include "launcher/coordinator/coordinator.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "report/evidence.h"
#include "report/json_report.h"
#include "report/standstill_text.h"
#include "report/symbols.h"
#include "report/verdict.h"

namespace rankwatch {
namespace {

void AddNode(const proto::Node& evidence, const proto::Explanation& explanation,
             proto::Report& report) {
  proto::Node& node = *report.add_nodes() = evidence;
  ApplySymbols(explanation.symbols(), node);
  node.mutable_host()->MergeFrom(explanation.host());
  node.mutable_gaps()->MergeFrom(explanation.gaps());
}

}  // namespace

void Coordinator::Handle(int node, const proto::AgentMessage& message) {
  if (message.has_join()) return Admit(node, message.join());
  may_restart_ &= !message.stop();
  const int number = message.attempt();
  const auto attempt = attempts_.find(number);
  if (attempt == attempts_.end()) return;
  if (message.has_explanation()) {
    attempt->second.explanations[node] = message.explanation();
  } else if (message.has_child_crash()) {
    PublishChildCrash(number, message.child_crash());
  } else if (number == current_ && !exit_status_) {
    HandleCurrent(node, message, attempt->second);
  }
  PublishWhatIsComplete();
}

void Coordinator::NodeLost(int node) {
  Member& member = members_.at(node);
  member.lost = true;
  may_restart_ = false;
  if (attempts_.empty()) return;
  if (!exit_status_ && !attempts_.at(current_).ended.contains(node)) {
    proto::Failure failure;
    failure.set_cause(absl::StrCat("node ", node, " (", member.join.host_name(), ") was lost"));
    Fail(failure, attempts_.at(current_));
    proto::Ended ended;
    proto::Node& evidence = *ended.mutable_evidence();
    evidence.set_lost(true);
    evidence.mutable_host()->set_name(member.join.host_name());
    for (int local = 0; local < member.join.ranks(); ++local) {
      proto::Rank& rank = *evidence.add_ranks();
      rank.set_rank(member.first_rank + local);
      rank.set_local_rank(local);
    }
    EndOn(node, std::move(ended), attempts_.at(current_));
  }
  PublishWhatIsComplete();
}

absl::Status Coordinator::AwaitAbort(const proto::AwaitAbortRequest& request,
                                     AbortBroadcast::Reply reply) {
  RW_ASSIGN_OR_RETURN(Attempt * attempt, AttemptOf(request.attempt(), request.rank()));
  if (attempt->abort.Listen(request.rank(), std::move(reply))) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat("another process has already joined as rank ", request.rank()));
}

void Coordinator::RankDisconnected(const proto::AwaitAbortRequest& request) {
  const absl::StatusOr<Attempt*> attempt = AttemptOf(request.attempt(), request.rank());
  if (!attempt.ok()) return;
  (*attempt)->abort.StopListening(request.rank());
  (*attempt)->monitor.Disconnected(request.rank());
}

absl::StatusOr<proto::RankUpdateReply> Coordinator::Update(const proto::RankUpdate& update) {
  RW_ASSIGN_OR_RETURN(Attempt * attempt, AttemptOf(update.attempt(), update.rank()));
  if (const auto failure = attempt->monitor.Update(update)) Fail(*failure, *attempt);
  proto::RankUpdateReply reply;
  reply.set_must_abort(attempt->monitor.has_finding() || attempt->abort.IsReleased(update.rank()));
  return reply;
}

void Coordinator::Survey(const proto::SurveyRequest& request,
                         const std::function<void(absl::StatusOr<proto::Report>)>& done) {
  const auto entry = attempts_.find(current_);
  if (entry == attempts_.end() || std::ssize(entry->second.started) < options_.node_count) {
    return done(
        absl::UnavailableError(exit_status_ ? "the job is ending" : "its ranks are starting"));
  }
  entry->second.surveys.Request(
      request, [this, &attempt = entry->second, done](absl::StatusOr<Surveys::Result> result) {
        if (!result.ok()) return done(result.status());
        proto::Report report = NewReport(current_);
        report.mutable_nodes()->Swap(result->report.mutable_nodes());
        report.mutable_job()->set_still_running(true);
        report.mutable_silence()->set_quiet_ms(result->quiet_ms);
        AddFindings(attempt, report);
        done(std::move(report));
      });
}

absl::StatusOr<Coordinator::Attempt*> Coordinator::AttemptOf(int number, int rank) {
  if (number != current_ || exit_status_ || rank < 0 || rank >= world_size_) {
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", rank, " of attempt ", number, " is not running"));
  }
  return &attempts_.at(number);
}

void Coordinator::Admit(int node, const proto::Join& join) {
  if (!members_.emplace(node, Member{join}).second) return;
  if (std::ssize(members_) < options_.node_count) return;
  for (auto& [number, member] : members_) {
    member.first_rank = std::exchange(world_size_, world_size_ + member.join.ranks());
  }
  Prepare();
}

void Coordinator::HandleCurrent(int node, const proto::AgentMessage& message, Attempt& attempt) {
  proto::CoordinatorMessage reply = NewMessage();
  switch (message.body_case()) {
    case proto::AgentMessage::kPort:
      return Start(message.port(), attempt);
    case proto::AgentMessage::kCannotStart:
      exit_status_ = 1;
      attempts_.erase(current_);
      return;
    case proto::AgentMessage::kStarted:
      attempt.started.insert(node);
      reply.set_all_started(true);
      if (std::ssize(attempt.started) == options_.node_count) send_(0, reply);
      return;
    case proto::AgentMessage::kRankEnded:
      return broker_.RankEnded(message.rank_ended());
    case proto::AgentMessage::kFailure:
      return Fail(message.failure(), attempt);
    case proto::AgentMessage::kStopping:
      // Not before: ranks that wait for an id or in a collective should be captured waiting.
      attempt.abort.Release(members_.at(node).first_rank, members_.at(node).join.ranks());
      return broker_.AbortAttempt();
    case proto::AgentMessage::kEnded:
      return EndOn(node, message.ended(), attempt);
    case proto::AgentMessage::kPulse:
      return OnPulse(node, message.pulse(), attempt);
    case proto::AgentMessage::kSurveyed:
      return attempt.surveys.Answer(node, message.surveyed());
    default:
      return;
  }
}

void Coordinator::Prepare() {
  const auto ask = [this](const proto::SurveyRequest& request) {
    proto::CoordinatorMessage message = NewMessage();
    *message.mutable_survey() = request;
    Broadcast(message);
  };
  attempts_.emplace(++current_, Attempt{.monitor = RankMonitor(world_size_),
                                        .hangs = HangWatch(options_.hangs, options_.node_count),
                                        .surveys = Surveys(options_.node_count, ask)});
  broker_.BeginAttempt(current_, world_size_);
  proto::CoordinatorMessage message = NewMessage();
  message.set_prepare(true);
  send_(0, message);
}

void Coordinator::Start(int port, Attempt& attempt) {
  proto::CoordinatorMessage message = NewMessage();
  proto::Start& start = *message.mutable_start();
  start.set_world_size(world_size_);
  start.set_node_count(options_.node_count);
  start.set_master_port(port);
  for (const auto& [node, member] : members_) {
    start.set_node(node);
    start.set_first_rank(member.first_rank);
    send_(node, message);
  }
  if (attempt.abort.failure()) BroadcastAbort(attempt);  // A node was lost in between.
}

void Coordinator::OnPulse(int node, const proto::Pulse& pulse, Attempt& attempt) {
  constexpr size_t kStragglersNamed = 3;
  proto::Notice slow;
  slow.set_event("straggler");
  for (const proto::Straggler& straggler :
       attempt.stragglers.Add(pulse) | std::views::take(kStragglersNamed)) {
    slow.add_lines(DescribeStraggler(straggler));
  }
  if (!slow.lines().empty()) Notify(std::move(slow));

  const std::optional<proto::SurveyRequest> look = attempt.hangs.OnPulse(node, pulse.quiet_ms());
  if (!look) return;
  attempt.surveys.Request(*look, [this, &attempt](absl::StatusOr<Surveys::Result> result) {
    if (!result.ok()) result = Surveys::Result{.quiet_ms = 0};
    HangWatch::Decision decision = attempt.hangs.Judge(std::move(result->report), result->quiet_ms);
    if (decision.notice) Notify(*std::move(decision.notice));
    if (!decision.end_because) return;
    proto::Failure failure;
    failure.set_cause(*decision.end_because);
    Fail(failure, attempt);
  });
}

void Coordinator::Notify(proto::Notice notice) {
  proto::CoordinatorMessage message = NewMessage();
  *message.mutable_notice() = std::move(notice);
  send_(0, message);
}

void Coordinator::AddFindings(const Attempt& attempt, proto::Report& report) {
  attempt.monitor.AddFindings(report);
  attempt.hangs.AddFindings(report);
  for (const proto::Straggler& straggler : attempt.stragglers.Current())
    *report.add_stragglers() = straggler;
}

void Coordinator::Fail(const proto::Failure& failure, Attempt& attempt) {
  attempt.surveys.Close();
  if (attempt.abort.AddFailure(failure)) BroadcastAbort(attempt);
}

void Coordinator::BroadcastAbort(const Attempt& attempt) {
  proto::CoordinatorMessage message = NewMessage();
  *message.mutable_abort() = *attempt.abort.failure();
  Broadcast(message);
}

void Coordinator::EndOn(int node, proto::Ended ended, Attempt& attempt) {
  attempt.abort.Release(members_.at(node).first_rank, members_.at(node).join.ranks());
  attempt.ended[node] = std::move(ended);
  attempt.hangs.NodeEnded(node);
  if (std::ssize(attempt.ended) < options_.node_count) return;
  attempt.surveys.Close();
  DecideWhatFollows(attempt);
}

void Coordinator::DecideWhatFollows(const Attempt& attempt) {
  proto::Report report = NewReport(current_);
  for (const auto& [node, ended] : attempt.ended) *report.add_nodes() = ended.evidence();
  AddFindings(attempt, report);
  const proto::Verdict& verdict = *report.mutable_verdict() = Decide(report);
  const proto::Rank* culprit = FirstCulprit(report);
  // A program that cannot be executed will not be executable a moment later.
  const bool worth_retrying = verdict.kind() != proto::Verdict::NONE &&
                              verdict.kind() != proto::Verdict::STOPPED &&
                              (culprit == nullptr || culprit->start_error().empty());
  if (worth_retrying && may_restart_ && current_ < options_.max_restarts) {
    Prepare();
  } else {
    exit_status_ = verdict.exit_status();
  }
}

void Coordinator::PublishWhatIsComplete() {
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    const auto entry = next++;
    Attempt& attempt = entry->second;
    const auto is_explained = [&](const auto& node_ended) {
      const auto& [node, ended] = node_ended;
      return !ended.has_explanation() || attempt.explanations.contains(node) ||
             members_.at(node).lost;
    };
    if (std::ssize(attempt.ended) < options_.node_count ||
        !std::ranges::all_of(attempt.ended, is_explained)) {
      continue;
    }
    proto::Report report = NewReport(entry->first);
    for (const auto& [node, ended] : attempt.ended) {
      AddNode(ended.evidence(), attempt.explanations[node], report);
    }
    AddFindings(attempt, report);
    attempts_.erase(entry);
    Publish(std::move(report));
  }
  if (exit_status_ && attempts_.empty()) {
    proto::CoordinatorMessage finish = NewMessage();
    finish.set_exit_status(*exit_status_);
    Broadcast(finish);
  }
}

void Coordinator::PublishChildCrash(int number, const proto::ChildCrash& crash) {
  proto::Report report = NewReport(number);
  report.mutable_job()->set_still_running(true);
  AddNode(crash.node(), crash.explanation(), report);
  Publish(std::move(report));
}

void Coordinator::Publish(proto::Report report) {
  *report.mutable_verdict() = Decide(report);
  if (report.verdict().kind() == proto::Verdict::NONE) return;
  proto::CoordinatorMessage message;
  message.set_attempt(report.job().attempt());
  *message.mutable_report() = std::move(report);
  send_(0, message);
}

proto::Report Coordinator::NewReport(int number) const {
  proto::Report report;
  report.set_format_version(kReportFormatVersion);
  proto::Job& job = *report.mutable_job() = options_.job;
  job.set_attempt(number);
  job.set_world_size(world_size_);
  return report;
}

void Coordinator::Broadcast(const proto::CoordinatorMessage& message) {
  for (const auto& [node, member] : members_) {
    if (!member.lost) send_(node, message);
  }
}

proto::CoordinatorMessage Coordinator::NewMessage() const {
  proto::CoordinatorMessage message;
  message.set_attempt(current_);
  return message;
}

}  // namespace rankwatch

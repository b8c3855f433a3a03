#include "launcher/coordinator/coordinator.h"

#include "report/evidence.h"
#include "report/json_report.h"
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
  if (message.has_join()) {
    if (!ranks_by_node_.emplace(node, message.join().ranks()).second) return;
    world_size_ += message.join().ranks();
    if (std::ssize(ranks_by_node_) == options_.node_count) Prepare();
    return;
  }
  stop_requested_ |= message.stop();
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
  PublishIfComplete(number);
  if (exit_status_ && attempts_.empty()) {
    proto::CoordinatorMessage finish = NewMessage();
    finish.set_exit_status(*exit_status_);
    Broadcast(finish);
  }
}

void Coordinator::HandleCurrent(int node, const proto::AgentMessage& message, Attempt& attempt) {
  proto::CoordinatorMessage reply = NewMessage();
  switch (message.body_case()) {
    case proto::AgentMessage::kPort:
      return Start(message.port());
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
      if (std::exchange(attempt.aborted, true)) return;
      reply.set_abort(true);
      return Broadcast(reply);
    case proto::AgentMessage::kStopping:
      // Not before: ranks that wait for an id should be captured waiting.
      return broker_.AbortAttempt();
    case proto::AgentMessage::kEnded:
      attempt.ended[node] = message.ended();
      if (std::ssize(attempt.ended) == options_.node_count) DecideWhatFollows(attempt);
      return;
    default:
      return;
  }
}

void Coordinator::Prepare() {
  attempts_[++current_] = {};
  broker_.BeginAttempt(current_, world_size_);
  proto::CoordinatorMessage message = NewMessage();
  message.set_prepare(true);
  send_(0, message);
}

void Coordinator::Start(int port) {
  proto::CoordinatorMessage message = NewMessage();
  proto::Start& start = *message.mutable_start();
  start.set_world_size(world_size_);
  start.set_node_count(options_.node_count);
  start.set_master_port(port);
  for (const auto& [node, ranks] : ranks_by_node_) {
    start.set_node(node);
    send_(node, message);
    start.set_first_rank(start.first_rank() + ranks);
  }
}

void Coordinator::DecideWhatFollows(const Attempt& attempt) {
  proto::Report report = NewReport(current_);
  for (const auto& [node, ended] : attempt.ended) *report.add_nodes() = ended.evidence();
  const proto::Verdict& verdict = *report.mutable_verdict() = Decide(report);
  const proto::Rank* culprit = FirstCulprit(report);
  // A program that cannot be executed will not be executable a moment later.
  const bool worth_retrying = culprit != nullptr && culprit->start_error().empty();
  if (worth_retrying && !stop_requested_ && current_ < options_.max_restarts) {
    Prepare();
  } else {
    exit_status_ = verdict.exit_status();
  }
}

void Coordinator::PublishIfComplete(int number) {
  const auto entry = attempts_.find(number);
  if (entry == attempts_.end() || std::ssize(entry->second.ended) < options_.node_count) return;
  Attempt& attempt = entry->second;
  for (const auto& [node, ended] : attempt.ended) {
    if (ended.has_explanation() && !attempt.explanations.contains(node)) return;
  }
  proto::Report report = NewReport(number);
  for (const auto& [node, ended] : attempt.ended) {
    AddNode(ended.evidence(), attempt.explanations[node], report);
  }
  attempts_.erase(entry);
  Publish(std::move(report));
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
  for (const auto& [node, ranks] : ranks_by_node_) send_(node, message);
}

proto::CoordinatorMessage Coordinator::NewMessage() const {
  proto::CoordinatorMessage message;
  message.set_attempt(current_);
  return message;
}

}  // namespace rankwatch

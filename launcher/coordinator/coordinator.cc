#include "launcher/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include <csignal>
#include <ranges>
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "report/lookup.h"
#include "report/verdict/python_evidence.h"

namespace rankwatch {
namespace {

// While nodes pour in, the list of the missing is no news, and sending it to all holds them up.
constexpr Duration kJoinPause = 500ms;
// A scheduler that is stopping the whole job reaches the first node within this time.
constexpr Duration kStopSpread = 2s;
// Ranks that take longer to stop might use up the time before a scheduler's SIGKILL.
constexpr Duration kQuickStop = 2s;
// For the copies of a report to all nodes together.
constexpr size_t kMostCopiedBytes = 32 << 20;

proto::Notice MakeNotice(const std::string& event, const std::vector<std::string>& lines) {
  proto::Notice notice;
  notice.set_event(event);
  notice.mutable_lines()->Assign(lines.begin(), lines.end());
  return notice;
}

int StatusAfter(const proto::Stop& stop) { return 128 + std::clamp(stop.signal(), 1, 64); }

}  // namespace

Coordinator::Coordinator(Options options, IdBroker& broker, SendToNode send, TimePoint now)
    : options_(std::move(options)),
      own_node_(options_.nodes.own_node),
      broker_(broker),
      send_(std::move(send)),
      members_(options_.nodes),
      restarts_(options_.restarts),
      summary_(now - options_.age),
      lost_at_(now - options_.silence) {
  if (options_.settings.keeps_snapshots()) {
    const auto send_order = [this](int node, proto::SnapshotOrder order) {
      proto::CoordinatorMessage message;
      message.mutable_snapshot_order()->Swap(&order);
      send_(node, std::move(message));
    };
    snapshots_.emplace(SnapshotDirector::Options{
        .job = options_.settings.snapshot_job(),
        .has_folder = options_.settings.stores_snapshots(),
        .send = send_order,
        .say = std::bind_front(&Coordinator::Notify, this, own_node_, "snapshot")});
  }
  BeginGathering(now, 1);
}

absl::StatusOr<int> Coordinator::Admit(const proto::Join& join, const std::string& address) {
  RW_ASSIGN_OR_RETURN(const int node, members_.Admit(join, address));
  nodes_by_id_[IdOf(node)] = node;
  if (options_.has_failover && node == own_node_ && !rosters_) Inherit(0, IdOf(node), {});
  if (rosters_ && join.votes()) rosters_->Attach(IdOf(node));
  if (snapshots_ && join.keeps_snapshots()) snapshots_->AddNode(node, address);
  is_roster_current_ = false;
  return node;
}

void Coordinator::RemoveMember(int node) {
  const int id = IdOf(node);
  members_.Remove(node);
  nodes_by_id_.erase(id);
  checked_ids_.erase(id);
  if (rosters_) rosters_->Detach(id);
  if (checks_) checks_->NodeLost(node);
  if (snapshots_) snapshots_->RemoveNode(node);
  if (gathering_) gathering_->chosen.clear();
  is_roster_current_ = false;
}

void Coordinator::OnJoined(int node, TimePoint now) {
  if (finished_) return SendExit(node, *exit_status_);
  if (gathering_) gathering_->next_notice = std::max(gathering_->next_notice, now + kJoinPause);
  if (members_.members().at(node).standing == proto::NodeHistory::UNFIT) {
    TellRole(node, "is in --exclude-nodes, and gets no ranks");
  } else {
    newcomer_ids_.insert(IdOf(node));
  }
  Advance(now);
}

// A node that joins while an attempt is being prepared learns its role once that has begun.
void Coordinator::TellNewcomers(const JobAttempt& attempt) {
  for (const int id : std::exchange(newcomer_ids_, {})) {
    const auto entry = nodes_by_id_.find(id);
    if (entry == nodes_by_id_.end() || attempt.HasNode(entry->second) ||
        members_.members().at(entry->second).standing == proto::NodeHistory::UNFIT) {
      continue;
    }
    TellRole(entry->second, attempt.node_count() < options_.nodes.max_nodes
                                ? "will join the next attempt"
                                : "waits as a spare");
  }
}

void Coordinator::TellRole(int node, std::string_view role) {
  const std::string& name = members_.members().at(node).join.host_name();
  for (const int listener : std::set{own_node_, node})
    Notify(listener, "membership", absl::StrCat("node ", node, " (", name, ") ", role));
}

void Coordinator::TokenDiffered(const std::string& address) {
  constexpr size_t kMostNamed = 8;
  if (std::ssize(members_.members()) >= options_.nodes.max_nodes ||
      refused_addresses_.size() == kMostNamed || !refused_addresses_.insert(address).second) {
    return;
  }
  Notify(own_node_, "membership",
         absl::StrCat("a launcher at ", address, " was refused: its token differs from ours; ",
                      options_.token_hint));
}

void Coordinator::Handle(int node, proto::AgentMessage message, TimePoint now) {
  if (!members_.members().contains(node)) return;
  if (message.has_stop()) {
    OnStop(node, message.stop(), now);
  } else if (message.has_warning()) {
    OnWarning(node, message.warning(), now);
  } else if (message.has_roster_stored()) {
    if (rosters_) rosters_->OnStored(IdOf(node), message.roster_stored());
  } else if (message.has_check_result()) {
    if (checks_) checks_->Handle(node, message.check_result());
  } else if (message.has_snapshot_answer()) {
    if (snapshots_) snapshots_->Handle(node, std::move(*message.mutable_snapshot_answer()), now);
  } else if (message.has_cannot_start() && Running() != nullptr && Running()->HasNode(node)) {
    exit_status_ = 1;
    attempts_.erase(current_);
  } else if (const auto entry = attempts_.find(message.attempt()); entry != attempts_.end()) {
    JobAttempt& attempt = entry->second;
    const bool is_running = &attempt == Running();
    if (is_running && message.has_steps() && message.has_sent_at_ms() &&
        summary_.Observe(current_, node, message.steps(), now - message.sent_at_ms() * 1ms)) {
      is_roster_current_ = false;
    }
    const bool was_starting = !attempt.all_started();
    attempt.Handle(node, std::move(message), now);
    if (is_running && was_starting && attempt.all_started()) summary_.RanksAreUp(now);
  }
  Advance(now);
}

void Coordinator::NodeLost(int node, const std::string& why, TimePoint now) {
  const auto member = members_.members().find(node);
  if (member == members_.members().end()) return;
  proto::CoordinatorMessage news;
  *news.mutable_notice() = MakeNotice(
      "membership",
      {absl::StrCat("node ", node, " (", member->second.join.host_name(), ") is gone: ", why)});
  news.mutable_notice()->set_lost_node(node);
  if (!finished_) send_(own_node_, std::move(news));
  RemoveMember(node);
  leaving_.erase(node);
  for (auto& [number, attempt] : attempts_) attempt.NodeLost(node, why, now);
  Advance(now);
}

void Coordinator::OnStop(int node, const proto::Stop& stop, TimePoint now) {
  const bool has_served = members_.members().at(node).has_served;
  leaving_.erase(node);  // It says so again if an attempt's start was already on its way to it.
  const int staying = members_.fit() - static_cast<int>(leaving_.size()) - 1;
  // Ctrl-C and a hang-up are the user's, and mean the job. SIGTERM may be meant for the node.
  const bool is_needed = node == own_node_ && (stop.signal() != SIGTERM || !CanHandOver());
  if (is_needed || stop.whole_job() || (has_served && staying < options_.nodes.min_nodes)) {
    return StopJob(stop, now);
  }
  leaving_[node] = StatusAfter(stop);
  if (rosters_ && node != own_node_) rosters_->Resign(IdOf(node));
  if (gathering_) gathering_->chosen.clear();
  is_roster_current_ = false;
  if (has_served) shrinking_ = current_;
}

// Ranks that start later would never hear of it, and be killed unwarned. So it ends the job
// instead.
void Coordinator::OnWarning(int node, const proto::Stop& warning, TimePoint now) {
  if (current_ >= 0 && !members_.members().at(node).has_served) return;
  const JobAttempt* attempt = Running();
  if (attempt == nullptr || !(attempt->HasStarted(node) || attempt->failed_at()))
    return StopJob(warning, now);
  last_warning_.emplace(warning, now);
  if (snapshots_) snapshots_->SaveAt(now);
}

void Coordinator::StopJob(const proto::Stop& stop, TimePoint now) {
  if (stop_status_) return;
  stop_status_ = StatusAfter(stop);
  if (snapshots_) snapshots_->SaveAt(now + kQuickStop);
  // The node that was told may have no ranks to stop.
  if (JobAttempt* attempt = Running()) attempt->Stop(stop, now);
}

// A node that leaves has yet to give the names for its part of a report.
void Coordinator::SendExitToLeavingNodes() {
  if (stop_status_ || exit_status_ || (snapshots_ && snapshots_->needs_all_nodes())) return;
  std::erase_if(leaving_, [this](const auto& leaver) {
    const auto& [node, status] = leaver;
    if (node == own_node_) return false;  // It hands over first.
    for (const auto& [number, attempt] : attempts_) {
      if (attempt.HasNode(node)) return false;
    }
    SendExit(node, status);
    return true;
  });
}

void Coordinator::Advance(TimePoint now) {
  next_deadline_.reset();
  if (JobAttempt* attempt = Running())
    attempt->can_decide() ? DecideWhatFollows(*attempt, now) : Grow(*attempt, now);
  PublishWhatIsComplete();
  SendExitToLeavingNodes();
  if (gathering_) Gather(now);
  if (const JobAttempt* attempt = Running()) TellNewcomers(*attempt);
  UpdateRoster(now);
  if (const auto next = snapshots_ ? snapshots_->Advance(now) : std::nullopt) WakeAt(*next);
  if (!exit_status_ || finished_) return;
  const bool is_saved = !snapshots_ || current_ < 0 || snapshots_->Conclude(exit_status_ == 0);
  if (!attempts_.empty()) return;
  if (!saving_since_) saving_since_ = now;
  if (is_saved) Finish(now);
}

JobAttempt* Coordinator::Running() {
  return gathering_ || exit_status_ ? nullptr : &attempts_.at(current_);
}

void Coordinator::DecideWhatFollows(JobAttempt& attempt, TimePoint now) {
  const proto::Report& report = attempt.Decide();
  const proto::Verdict& verdict = report.verdict();
  const bool is_stop = verdict.kind() == proto::Verdict::STOPPED;
  // As under torchrun, a change of members costs no restart.
  const bool was_interrupted = interruption_ && interruption_->first == current_ &&
                               verdict.kind() == proto::Verdict::NONE &&
                               !std::ranges::all_of(AllRanks(report), [](const proto::Rank* rank) {
                                 return rank->has_ending() && !rank->has_stopped_at_ms();
                               });
  const bool changes_members = was_interrupted || (is_stop ? shrinking_ : growing_) == current_;
  is_roster_current_ = false;
  if (const auto leavers = leaving_ | std::views::keys; snapshots_)
    snapshots_->AttemptEnded(stop_status_ ? std::set<int>()
                                          : std::set(leavers.begin(), leavers.end()));
  if (verdict.kind() == proto::Verdict::NONE && !changes_members) {
    warnings_ = WarnOfSuccess(report);
    exit_status_ = 0;
    return;
  }
  NoteInterruption(attempt, report, now);
  const TimePoint ended_at = attempt.failed_at().value_or(now);
  RestartPolicy::Decision decision;
  if (changes_members) {
    decision = RestartPolicy::DecideOnChangeOfMembers(report, is_stop ? kStopSpread : 0s);
  } else if (!is_stop) {
    BlameNode(attempt, verdict);
    decision = restarts_.Decide(report, ended_at - attempt.started_at());
  }
  const std::string pause = FormatMilliseconds(ToMilliseconds(decision.pause));
  LogInfo("attempt ", current_,
          decision.restart ? ": a restart may help, after " : ": no restart. ",
          decision.restart ? pause : decision.why_not);
  why_no_restart_ = decision.why_not;
  if (decision.restart && !stop_status_) {
    summary_.CountRestart(changes_members ? "membership"
                          : verdict.has_cause()
                              ? verdict.cause()
                              : absl::AsciiStrToLower(proto::Verdict::Kind_Name(verdict.kind())));
  }
  if (!changes_members && !is_stop) TellDecision(verdict, decision.restart && !stop_status_);
  if (!decision.restart) {
    exit_status_ = changes_members ? stop_status_.value_or(0) : verdict.exit_status();
    return;
  }
  if (!stop_status_ && last_warning_ && ended_at - last_warning_->second < options_.warning_time)
    stop_status_ = StatusAfter(last_warning_->first);
  if (stop_status_ && is_stop) {
    exit_status_ = stop_status_;
    return;
  }
  // After a stop, the gathering ends the job at once.
  if (!stop_status_ && !changes_members && decision.pause > 0s) {
    Notify(own_node_, "restart",
           "no progress since the last failure, so the restart waits " + pause);
  }
  BeginGathering(now + decision.pause, std::max(verdict.exit_status(), 1));
  gathering_->needs_checks =
      !changes_members && (verdict.ranks().empty() || verdict.hardware_fault());
}

void Coordinator::TellDecision(const proto::Verdict& verdict, bool restarts) {
  proto::CoordinatorMessage message;
  message.set_attempt(current_);
  *message.mutable_decision()->mutable_verdict() = verdict;
  message.mutable_decision()->set_restarts(restarts);
  send_(own_node_, std::move(message));
}

void Coordinator::BlameNode(const JobAttempt& attempt, const proto::Verdict& verdict) {
  std::map<int, std::string> names;
  for (const int rank : verdict.ranks())
    names[attempt.NodeOfRank(rank).node] = attempt.NodeOfRank(rank).join.host_name();
  if (options_.nodes.max_nodes == 1) return;
  for (const auto& [node, name] : names) {
    if (verdict.hardware_fault()) {
      members_.SetAside(node, proto::NodeHistory::FAULTY, verdict.summary());
    } else if (names.size() == 1 && attempt.node_count() > 1) {
      members_.Blame(node, name, /*may_be_program=*/verdict.kind() != proto::Verdict::NODE_LOST);
    }
  }
}

void Coordinator::NoteInterruption(JobAttempt& attempt, const proto::Report& report,
                                   TimePoint now) {
  const bool grew = growing_ == current_;
  RunSummary::Ending ending = {
      .attempt = current_,
      .kind = grew ? "GROWTH" : proto::Verdict::Kind_Name(report.verdict().kind()),
      .cause = grew ? "more nodes joined" : report.verdict().summary(),
      .last_progress = attempt.failed_at().value_or(now) -
                       std::chrono::milliseconds(
                           std::max(report.silence().quiet_ms(), report.stall().timeout_ms())),
      .noticed = attempt.failed_at().value_or(now),
      .is_last_stop = report.verdict().kind() == proto::Verdict::STOPPED && shrinking_ != current_};
  if (!grew && report.verdict().kind() == proto::Verdict::NONE && interruption_) {
    ending.kind = "NODE_LOST";
    ending.cause = interruption_->second;
  }
  for (const proto::Rank* rank : AllRanks(report)) {
    if (rank->has_last_step()) ending.step = std::max(ending.step.value_or(0), rank->last_step());
  }
  summary_.Interrupted(ending);
  attempt.SetHistory(summary_.history());
}

void Coordinator::PublishWhatIsComplete() {
  // In order, so that the last report on the screen is that of the last attempt.
  while (!attempts_.empty() && attempts_.begin()->second.has_all_symbols()) {
    const auto entry = attempts_.begin();
    proto::CoordinatorMessage message;
    message.set_attempt(entry->first);
    // Ranks that fail while all are being stopped to grow fail only because of that.
    if (growing_ != entry->first) *message.mutable_report() = entry->second.TakeReport();
    attempts_.erase(entry);
    const proto::Verdict& verdict = message.report().verdict();
    if (verdict.kind() == proto::Verdict::NONE) continue;
    ShareReport(message.report());
    send_(own_node_, std::move(message));
  }
}

void Coordinator::ShareReport(const proto::Report& report) {
  const std::string line =
      absl::StrCat(report.verdict().summary(), "; node ", own_node_, " has the report");
  proto::CoordinatorMessage copy;
  if (members_.members().size() > 1 &&
      members_.members().size() * report.ByteSizeLong() < kMostCopiedBytes) {
    *copy.mutable_report_copy() = report;
  }
  for (const auto& [node, member] : members_.members()) {
    if (node == own_node_) continue;
    Notify(node, "verdict", line);
    if (copy.has_report_copy() && !member.address.empty()) send_(node, copy);
  }
}

void Coordinator::Finish(TimePoint now) {
  LogInfo("the job ends with status ", *exit_status_);
  finished_ = true;
  proto::CoordinatorMessage message;
  message.set_attempt(current_);
  message.set_exit_status(*exit_status_);
  summary_.End(*saving_since_, now);
  *message.mutable_time_split() = summary_.Split(now);
  message.set_was_stopped(stop_status_ == exit_status_);
  if (message.was_stopped() && summary_.step() && !options_.settings.stores_snapshots()) {
    *message.add_closing() = MakeNotice(
        "snapshot", {absl::StrCat("the job was at step ", *summary_.step(),
                                  "; with --snapshot-dir DIR, the next run would resume from "
                                  "there, whether or not the program saves")});
  }
  if (!why_no_restart_.empty()) *message.add_closing() = MakeNotice("restart", {why_no_restart_});
  *message.add_closing() =
      MakeNotice("summary", summary_.Describe(current_ + 1, exit_status_ == 0));
  *message.add_closing() = MakeNotice("set_aside", members_.DescribeSetAside());
  for (const std::string& warning : warnings_)
    *message.add_closing() = MakeNotice("warning", {warning});
  for (const auto& [node, member] : members_.members()) send_(node, message);
}

void Coordinator::SendExit(int node, int exit_status) {
  proto::CoordinatorMessage message;
  message.set_exit_status(exit_status);
  send_(node, std::move(message));
  RemoveMember(node);
  if (!finished_) Notify(own_node_, "membership", absl::StrCat("node ", node, " has left"));
}

absl::Status Coordinator::AwaitAbort(const proto::AwaitAbortRequest& request,
                                     AbortBroadcast::Reply reply) {
  RW_ASSIGN_OR_RETURN(JobAttempt * attempt, AttemptOf(request.attempt(), request.rank()));
  return attempt->AwaitAbort(request.rank(), std::move(reply));
}

void Coordinator::RankDisconnected(const proto::AwaitAbortRequest& request) {
  const absl::StatusOr<JobAttempt*> attempt = AttemptOf(request.attempt(), request.rank());
  if (attempt.ok()) (*attempt)->RankDisconnected(request.rank());
}

absl::StatusOr<proto::RankUpdateReply> Coordinator::Update(const proto::RankUpdate& update,
                                                           TimePoint now) {
  RW_ASSIGN_OR_RETURN(JobAttempt * attempt, AttemptOf(update.attempt(), update.rank()));
  return attempt->Update(update, now);
}

absl::StatusOr<JobAttempt*> Coordinator::AttemptOf(int number, int rank) {
  JobAttempt* attempt = Running();
  if (attempt != nullptr && number == current_ && rank >= 0 && rank < attempt->world_size())
    return attempt;
  return absl::FailedPreconditionError(
      absl::StrCat("rank ", rank, " of attempt ", number, " is not running"));
}

void Coordinator::WakeAt(TimePoint time) {
  next_deadline_ = std::min(next_deadline_.value_or(time), time);
}

void Coordinator::Notify(int node, const std::string& event, const std::string& line) {
  proto::CoordinatorMessage message;
  message.set_attempt(std::max(current_, 0));
  *message.mutable_notice() = MakeNotice(event, {line});
  send_(node, std::move(message));
}

void Coordinator::NotifyAll(const std::string& event, const std::string& line) {
  for (const auto& [node, member] : members_.members()) Notify(node, event, line);
}

}  // namespace rankwatch

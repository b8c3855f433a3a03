// How a coordinator waits for enough nodes, and starts an attempt on them.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "launcher/coordinator/coordinator.h"

namespace rankwatch {
namespace {

constexpr Duration kFirstNotice = 2s;
constexpr Duration kLongestNoticeInterval = 60s;
constexpr char kNoMajority[] =
    "not restarting: most nodes were lost at once, and may be going on without this one; "
    "--no-failover would rule that out";
// Time for a successor to tell a first node that has come back that its job is still running.
constexpr Duration kAnnouncementTime = 1500ms;

std::string Format(Duration time) { return FormatMilliseconds(ToMilliseconds(time)); }

std::string DescribeStop(int status) {
  return "the job was stopped by " + SignalName(status - 128);
}

}  // namespace

void Coordinator::BeginGathering(TimePoint not_before, int status_if_given_up) {
  gathering_ = {not_before, not_before + kFirstNotice, kFirstNotice, status_if_given_up};
  join_window_end_.reset();
}

void Coordinator::Gather(TimePoint now) {
  if (stop_status_) {
    why_no_restart_ =
        (current_ < 0 ? "not starting: " : "not restarting: ") + DescribeStop(*stop_status_);
    exit_status_ = stop_status_;
    return gathering_.reset();
  }
  const TimePoint deadline = gathering_->not_before + options_.nodes.join_timeout;
  if (now >= deadline && !members_.has_minimum()) {
    return GiveUp(absl::StrCat("gave up waiting after ", Format(options_.nodes.join_timeout), ": ",
                               members_.DescribeShortfall()));
  }
  if (is_replaced_)
    return GiveUp(
        "another node has taken over as the coordinator, and the job goes on without this one");
  // A launcher that comes back is a new one, so a majority that has been lost is lost for good.
  if (rosters_ && !rosters_->IsSafe()) return GiveUp(kNoMajority);
  if (now < gathering_->not_before) return WakeAt(gathering_->not_before);
  if (!leaving_.empty()) return;
  // With numbers, nobody can come in the place of a node that is there.
  const bool are_all_there =
      options_.nodes.is_numbered && std::ssize(members_.members()) == options_.nodes.max_nodes;
  if (are_all_there && !members_.has_minimum())
    return GiveUp("the job cannot start: " + members_.DescribeShortfall());
  // A job that has run once does not wait for more than it needs: latecomers are taken in later.
  if (members_.has_minimum() && (current_ >= 0 || JoinWindowClosed(now))) {
    if (!CheckNodes(now)) StartAttempt(now);
    return;
  }
  if (!members_.has_minimum()) {
    join_window_end_.reset();
    WakeAt(deadline);
  }
  if (now >= gathering_->next_notice) {
    NotifyAll(
        "waiting",
        absl::StrCat("waiting: ", members_.DescribeShortfall(),
                     join_window_end_ ? "; starting in " + Format(*join_window_end_ - now) : ""));
    gathering_->notice_interval = std::min(gathering_->notice_interval * 3, kLongestNoticeInterval);
    gathering_->next_notice = now + gathering_->notice_interval;
  }
  WakeAt(gathering_->next_notice);
}

bool Coordinator::JoinWindowClosed(TimePoint now) {
  const bool may_be_back = current_ < 0 && rosters_ && restarts_.has_restarts_left();
  if (!join_window_end_)
    join_window_end_ =
        now + std::max(options_.nodes.last_call, may_be_back ? kAnnouncementTime : 0s);
  if (members_.available() == options_.nodes.max_nodes || now >= *join_window_end_) return true;
  WakeAt(*join_window_end_);
  return false;
}

void Coordinator::GiveUp(const std::string& why) {
  NotifyAll("gave_up", why);
  exit_status_ = gathering_->status_if_given_up;
  gathering_.reset();
}

void Coordinator::StartAttempt(TimePoint now) {
  if (gathering_->chosen.empty()) {
    gathering_->chosen = members_.ChooseNodes();
    serving_.clear();
    for (const int node : gathering_->chosen) {
      proto::RunState::ServingNode& entry = serving_.emplace_back();
      entry.set_id(IdOf(node));
      entry.set_node(node);
      entry.set_host_name(members_.members().at(node).join.host_name());
      entry.set_ranks(members_.members().at(node).join.ranks());
    }
    is_roster_current_ = false;
  }
  // Or a successor might not know of this attempt.
  if (rosters_ && !(is_roster_current_ && rosters_->is_ready())) return;
  if (!PrepareSnapshots()) return;
  std::vector<JobAttempt::AttemptNode> nodes;
  nodes.reserve(serving_.size());
  for (const int node : gathering_->chosen)
    nodes.push_back({node, members_.members().at(node).join, members_.members().at(node).address});
  ++current_;
  AddAttempt(std::move(nodes), now).Begin();
}

bool Coordinator::PrepareSnapshots() {
  if (!snapshots_) return true;
  std::vector<SnapshotDirector::Seat> seats;
  for (const int node : gathering_->chosen) {
    const proto::Join& join = members_.members().at(node).join;
    seats.push_back({node, join.ranks()});
    if (join.keeps_snapshots()) continue;
    Notify(own_node_, "snapshot",
           absl::StrCat("warning: the job runs without snapshots, since node ", node, " (",
                        join.host_name(), ") lacks --snapshots"));
    snapshots_.reset();
    return true;
  }
  snapshot_start_ = snapshots_->Prepare(seats);
  return snapshot_start_.has_value();
}

JobAttempt& Coordinator::AddAttempt(std::vector<JobAttempt::AttemptNode> nodes, TimePoint now) {
  gathering_.reset();
  join_window_end_.reset();
  JobAttempt::Options options = {.job = options_.job,
                                 .nodes = std::move(nodes),
                                 .hangs = options_.hangs,
                                 .own_node = own_node_,
                                 .own_name = members_.members().at(own_node_).join.host_name(),
                                 .may_restart = restarts_.has_restarts_left(),
                                 .snapshots = std::exchange(snapshot_start_, std::nullopt)};
  options.job.set_attempt(current_);
  return attempts_.try_emplace(current_, std::move(options), broker_, send_, now).first->second;
}

void Coordinator::Grow(JobAttempt& attempt, TimePoint now) {
  if (members_.available() - std::ssize(leaving_) <= attempt.node_count() ||
      !attempt.all_ranks_running())
    return join_window_end_.reset();
  if (!JoinWindowClosed(now)) return;
  growing_ = current_;
  proto::Failure failure;
  failure.set_cause(absl::StrCat("the job grows from ", attempt.node_count(), " to ",
                                 members_.available(), " nodes"));
  NotifyAll("membership", failure.cause() + ", so its ranks start again");
  attempt.Fail(failure, now);
}

}  // namespace rankwatch

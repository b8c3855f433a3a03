#include "launcher/coordinator/rank_monitor.h"

#include <algorithm>
#include <numeric>

#include "report/runtime_text.h"

namespace rankwatch {
namespace {

bool SameCall(const proto::Wait& a, const proto::Wait& b) {
  return a.channel() == b.channel() && a.collective().sequence() == b.collective().sequence() &&
         a.collective().point_to_point() == b.collective().point_to_point();
}

bool Includes(const std::vector<proto::Wait>& waits, const proto::Wait& wait) {
  return std::ranges::any_of(waits, [&](const proto::Wait& each) { return SameCall(each, wait); });
}

}  // namespace

std::optional<proto::Failure> RankMonitor::Update(const proto::RankUpdate& update) {
  const bool had_finding = mismatch_found() || stalled_;
  for (const proto::CallLog& log : update.logs()) audit_.Add(update.rank(), log);
  if (update.has_mismatch() && !mismatch_) mismatch_ = update.mismatch();
  if (update.has_departure()) departures_[update.rank()] = update.departure();
  if (update.has_timeout_ms() && !update.waits().empty() && !stalled_) {
    stalled_ = {update.rank(), update.waits(0), update.timeout_ms()};
  }
  FindDesertion(update);

  proto::Failure failure = update.failure();
  if (!had_finding && (mismatch_found() || stalled_)) {
    proto::Report findings;
    AddFindings(findings);
    // Who is missing after a timeout is known only once the others have answered the abort.
    if (findings.stall().has_timeout_ms()) findings.mutable_stall()->clear_missing();
    failure.set_cause(findings.has_mismatch() ? DescribeMismatch(findings.mismatch())
                                              : rankwatch::DescribeStall(findings.stall()));
    failure.set_echo(false);
  } else if (!update.has_failure()) {
    return std::nullopt;
  }
  return failure;
}

// A wait that was reported just as its peer finished the same call and left proves nothing. One
// that is reported again does.
void RankMonitor::FindDesertion(const proto::RankUpdate& update) {
  Waits& known = waits_[update.rank()];
  Waits fresh = {.calls = {update.waits().begin(), update.waits().end()},
                 .is_final = update.aborted()};
  for (const proto::Wait& wait : fresh.calls) {
    const std::vector<int> departed = DepartedPeers(wait);
    if (departed.empty()) continue;
    fresh.needs_departed = true;
    // So does a connection that broke, once the wait for another cause is over.
    const bool cut_off = fresh.is_final && update.failure().echo();
    const bool repeated = known.needs_departed && Includes(known.calls, wait) && !fresh.is_final;
    if (!stalled_ && (cut_off || repeated)) {
      stalled_ = {.rank = update.rank(), .wait = wait, .departed = departed};
    }
  }
  known = std::move(fresh);
}

std::vector<int> RankMonitor::PeersOf(const proto::Wait& wait) const {
  std::vector<int> peers(wait.peers().begin(), wait.peers().end());
  if (peers.empty()) {
    peers.resize(world_size_);
    std::iota(peers.begin(), peers.end(), 0);
  }
  return peers;
}

std::vector<int> RankMonitor::DepartedPeers(const proto::Wait& wait) const {
  std::vector<int> departed;
  for (const auto& [rank, departure] : departures_) {
    if (!wait.peers().empty() && std::ranges::count(wait.peers(), rank) == 0) continue;
    const auto made = departure.collectives_made().find(wait.channel());
    const bool did_its_part = made != departure.collectives_made().end() &&
                              made->second >= wait.collective().sequence() &&
                              !wait.collective().point_to_point();
    if (!did_its_part) departed.push_back(rank);
  }
  return departed;
}

void RankMonitor::AddFindings(proto::Report& report) const {
  if (mismatch_found()) *report.mutable_mismatch() = mismatch_ ? *mismatch_ : *audit_.mismatch();
  if (stalled_) *report.mutable_stall() = DescribeStall();
}

proto::Stall RankMonitor::DescribeStall() const {
  proto::Stall stall;
  *stall.mutable_collective() = stalled_->wait.collective();
  stall.add_waiting(stalled_->rank);
  std::vector<int> idle;
  std::vector<int> waiting_elsewhere;
  for (const int rank : PeersOf(stalled_->wait)) {
    if (rank == stalled_->rank) continue;
    const auto waits = waits_.find(rank);
    // Without a final update the rank was frozen or dead, whatever it said earlier.
    const bool answered =
        waits != waits_.end() && (waits->second.is_final || !stalled_->timeout_ms);
    if (!answered || waits->second.calls.empty()) {
      idle.push_back(rank);
    } else if (!stall.collective().point_to_point() &&
               Includes(waits->second.calls, stalled_->wait)) {
      stall.add_waiting(rank);
    } else {
      waiting_elsewhere.push_back(rank);
    }
  }
  if (stalled_->timeout_ms) stall.set_timeout_ms(*stalled_->timeout_ms);
  const std::vector<int>& missing =
      !stalled_->timeout_ms ? stalled_->departed : (idle.empty() ? waiting_elsewhere : idle);
  stall.mutable_missing()->Assign(missing.begin(), missing.end());
  return stall;
}

}  // namespace rankwatch

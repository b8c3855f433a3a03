#include "runtime/call_reporter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

// Stands for the set-up, which comes before all calls.
constexpr uint64_t kConnectingTicket = UINT64_MAX;

std::optional<uint64_t> OldestTicket(const Group& group) {
  if (group.phase == Group::Phase::kConnecting) return kConnectingTicket;
  const auto oldest = group.calls.Oldest();
  return oldest ? std::optional(oldest->ticket) : std::nullopt;
}

}  // namespace

std::optional<std::string> CallReporter::Observe(TimePoint now) {
  for (Watched& watched : watched_) {
    const Group& group = *watched.group;
    const std::optional<uint64_t> ticket = OldestTicket(group);
    if (std::exchange(watched.oldest_ticket, ticket) != ticket) watched.oldest_since = now;
    if (!ticket || now - watched.oldest_since < group.timeout) continue;
    if (const std::optional<proto::Wait> wait = WaitOf(group)) {
      return absl::StrCat(wait->collective().call(), " on \"", group.name, "\" did not end within ",
                          ToSeconds(group.timeout), " s");
    }
  }
  return std::nullopt;
}

proto::RankUpdate CallReporter::NextUpdate(TimePoint since) {
  proto::RankUpdate update;
  std::ranges::stable_sort(watched_, {}, &Watched::oldest_since);
  for (Watched& watched : watched_) {
    AddLogs(watched, update);
    if (watched.oldest_since > since || watched.oldest_ticket != OldestTicket(*watched.group))
      continue;
    if (std::optional<proto::Wait> wait = WaitOf(*watched.group))
      *update.add_waits() = *std::move(wait);
  }
  return update;
}

void CallReporter::AddLogs(Watched& watched, proto::RankUpdate& update) {
  Group& group = *watched.group;
  struct Log {
    proto::CallLog* message = nullptr;
    std::map<std::string, uint32_t> indices;
  };
  std::map<std::string, Log> logs;
  const auto add = [&](const std::string& channel, int rank_count, const std::string& call) {
    Log& log = logs[channel];
    const uint64_t sequence = ++watched.logged[channel];
    if (log.message == nullptr) {
      log.message = update.add_logs();
      log.message->set_channel(channel);
      log.message->set_communicator(group.name);
      log.message->set_rank_count(rank_count);
      log.message->set_first_sequence(sequence);
    }
    const auto [entry, is_new] = log.indices.try_emplace(call, log.indices.size());
    if (is_new) log.message->add_distinct_calls(call);
    log.message->add_calls(entry->second);
  };
  const auto add_transfer = [&](int sender, int receiver, const Call& call) {
    if (sender != receiver)
      add(absl::StrCat(group.key, " ", sender, ">", receiver), 2, DescribeTransfer(call));
  };
  for (const Call& call : group.calls.TakeHistory()) {
    if (call.sends()) add_transfer(group.rank, call.root, call);
    if (call.receives()) add_transfer(call.source, group.rank, call);
    if (!call.is_point_to_point()) add(group.key, group.size(), Describe(call));
  }
}

std::optional<proto::Wait> CallReporter::WaitOf(const Group& group) const {
  proto::Wait wait;
  wait.set_channel(group.key);
  proto::Collective& collective = *wait.mutable_collective();
  collective.set_communicator(group.name);
  collective.set_call("connecting");
  if (group.phase != Group::Phase::kConnecting) {
    const std::optional<CallTracker::Pending> oldest = group.calls.Oldest();
    if (!oldest) return std::nullopt;
    const Call& call = oldest->call;
    collective.set_sequence(oldest->sequence);
    collective.set_operation(NameOf(call.operation));
    collective.set_call(Describe(call));
    collective.set_point_to_point(call.is_point_to_point());
    if (call.sends()) wait.add_peers(group.members[call.root]);
    if (call.receives() && !(call.sends() && call.source == call.root)) {
      wait.add_peers(group.members[call.source]);
    }
  }
  if (wait.peers().empty() && group.size() < world_size_) {
    wait.mutable_peers()->Assign(group.members.begin(), group.members.end());
  }
  return wait;
}

std::optional<proto::Mismatch> CallReporter::FindMismatch() const {
  for (const Watched& watched : watched_) {
    const Group& group = *watched.group;
    const std::optional<CallTracker::Disagreement> disagreement = group.calls.disagreement();
    if (!disagreement) continue;
    std::map<std::string, std::vector<int>> ranks_by_call;
    for (const auto& [member, call] : disagreement->calls) {
      ranks_by_call[Describe(call)].push_back(group.members[member]);
    }
    proto::Mismatch mismatch;
    mismatch.set_communicator(group.name);
    mismatch.set_sequence(disagreement->sequence);
    for (const auto& [call, ranks] : ranks_by_call) {
      proto::Mismatch::Side& side = *mismatch.add_sides();
      side.set_call(call);
      side.mutable_ranks()->Assign(ranks.begin(), ranks.end());
    }
    return mismatch;
  }
  return std::nullopt;
}

bool CallReporter::AnyCallPending() const {
  return std::ranges::any_of(
      watched_, [](const Watched& each) { return OldestTicket(*each.group).has_value(); });
}

proto::Departure CallReporter::Depart() {
  proto::Departure departure;
  for (const Watched& watched : watched_) {
    watched.group->phase = Group::Phase::kLeft;
    (*departure.mutable_collectives_made())[watched.group->key] =
        watched.group->calls.collectives_issued();
  }
  return departure;
}

void CallReporter::Abort() {
  for (const Watched& watched : watched_) watched.group->calls.Abort();
}

}  // namespace rankwatch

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

std::string TransferChannel(const Group& group, int sender, int receiver) {
  return absl::StrCat(group.key, " ", sender, ">", receiver);
}

}  // namespace

std::optional<std::string> CallReporter::Observe(TimePoint now) {
  const Duration elapsed = RunningTime(now - std::exchange(last_look_, now));
  std::optional<std::string> overdue;
  for (Watched& watched : watched_) {
    const Group& group = *watched.group;
    const std::optional<uint64_t> ticket = OldestTicket(group);
    watched.waited += elapsed;
    if (std::exchange(watched.oldest_ticket, ticket) != ticket) {
      watched.oldest_since = now;
      watched.waited = {};
    }
    if (!ticket || watched.waited < group.timeout) continue;
    for (const proto::Wait& wait : WaitsOf(group)) {
      overdue = absl::StrCat(wait.collective().call(), " on \"", group.name,
                             "\" did not end within ", ToSeconds(group.timeout), " s");
    }
  }
  return overdue;
}

proto::RankUpdate CallReporter::NextUpdate(TimePoint since) {
  proto::RankUpdate update;
  std::ranges::stable_sort(watched_, {}, &Watched::oldest_since);
  for (Watched& watched : watched_) {
    AddLogs(watched, update);
    if (watched.oldest_since > since || watched.oldest_ticket != OldestTicket(*watched.group)) {
      continue;
    }
    for (proto::Wait& wait : WaitsOf(*watched.group)) *update.add_waits() = std::move(wait);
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
    if (sender != receiver) {
      add(TransferChannel(group, sender, receiver), 2, DescribeTransfer(call));
    }
  };
  for (const Call& call : group.calls.TakeHistory()) {
    if (call.sends()) add_transfer(group.rank, call.root, call);
    if (call.receives()) add_transfer(call.source, group.rank, call);
    if (!call.is_point_to_point()) add(group.key, group.size(), Describe(call));
  }
}

std::vector<proto::Wait> CallReporter::WaitsOf(const Group& group) const {
  proto::Wait wait;
  wait.set_channel(group.key);
  if (group.size() < world_size_) {
    wait.mutable_peers()->Assign(group.members.begin(), group.members.end());
  }
  proto::Collective& collective = *wait.mutable_collective();
  collective.set_communicator(group.name);
  collective.set_call("connect()");
  if (group.phase == Group::Phase::kConnecting) return {wait};

  const std::optional<CallTracker::Pending> oldest = group.calls.Oldest();
  if (!oldest) return {};
  const Call& call = oldest->call;
  wait.set_number(oldest->sequence);
  collective.set_sequence(oldest->sequence);
  collective.set_operation(NameOf(call.operation));
  collective.set_call(Describe(call));
  collective.set_point_to_point(call.is_point_to_point());
  if (!call.is_point_to_point()) return {wait};

  std::vector<proto::Wait> waits;
  const auto add = [&](int peer, std::string channel, uint64_t number) {
    proto::Wait& direction = waits.emplace_back(wait);
    direction.set_channel(std::move(channel));
    direction.set_number(number);
    direction.clear_peers();
    direction.add_peers(group.members[peer]);
  };
  if (call.receives()) {
    add(call.source, TransferChannel(group, call.source, group.rank), oldest->receives);
  }
  if (call.sends()) add(call.root, TransferChannel(group, group.rank, call.root), oldest->sends);
  return waits;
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

void CallReporter::AddCallsMade(proto::RankUpdate& update) const {
  auto& made = *update.mutable_calls_made();
  for (const Watched& watched : watched_) {
    const Group& group = *watched.group;
    const CallTracker::Counts counts = group.calls.counts();
    made[group.key] = counts.collectives;
    for (const auto& [peer, count] : counts.sends) {
      made[TransferChannel(group, group.rank, peer)] = count;
    }
    for (const auto& [peer, count] : counts.receives) {
      made[TransferChannel(group, peer, group.rank)] = count;
    }
  }
}

void CallReporter::Depart() {
  for (const Watched& watched : watched_) watched.group->phase = Group::Phase::kLeft;
}

void CallReporter::Abort() {
  for (const Watched& watched : watched_) watched.group->calls.Abort();
}

}  // namespace rankwatch

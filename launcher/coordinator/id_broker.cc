#include "launcher/coordinator/id_broker.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxIdBytes = 4096;
constexpr size_t kMaxGatheredIdBytes = 65536;
constexpr size_t kMaxCommunicators = 65536;
constexpr Duration kDefaultTimeout = 5min;
constexpr Duration kMaxTimeout = 24h;

absl::Status About(std::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(),
          absl::StrCat("communicator \"",
                       Ellipsize(ToPrintable(name.substr(0, name.find('\n'))), kMaxNameBytes),
                       "\": ", status.message())};
}

absl::Status Failing() { return absl::AbortedError("the attempt is ending"); }

absl::Status Exited(int rank) {
  return absl::AbortedError(absl::StrCat("rank ", rank, " has exited, so it cannot join"));
}

absl::Status Duplicate(int rank) {
  return absl::AlreadyExistsError(
      absl::StrCat("rank ", rank,
                   " asked twice; check that no two processes claim that rank, and give each "
                   "communicator a name of its own"));
}

Duration TimeoutOf(const proto::ExchangeIdRequest& request) {
  if (request.timeout_ms() <= 0) return kDefaultTimeout;
  return std::chrono::milliseconds(std::min(request.timeout_ms(), ToMilliseconds(kMaxTimeout)));
}

}  // namespace

void IdBroker::BeginAttempt(int attempt, int world_size) {
  AbortAttempt();
  *this = {};
  attempt_ = attempt;
  world_size_ = world_size;
}

void IdBroker::AbortAttempt() {
  aborted_ = true;
  FailRounds([](const Round&) { return Failing(); });
}

void IdBroker::RankEnded(int rank) {
  ended_ranks_.insert(rank);
  FailRounds([rank](const Round& round) {
    return std::ranges::count(round.members, rank) > 0 ? Exited(rank) : absl::OkStatus();
  });
}

void IdBroker::Exchange(const proto::ExchangeIdRequest& request, TimePoint now,
                        const Reply& reply) {
  const Key key(request.name(), request.use());
  if (const absl::Status refusal = CheckAdmissible(request); !refusal.ok()) {
    return reply(About(key.first, refusal));
  }
  const absl::StatusOr<std::vector<int>> members = MembersOf(request);
  if (!members.ok()) return reply(About(key.first, members.status()));

  Round& round = open_.try_emplace(key, Round{*members, request.from_all()}).first->second;
  if (const absl::Status conflict = CheckAgainst(round, request, *members); !conflict.ok()) {
    Finish(key, conflict);
    return reply(About(key.first, conflict));
  }
  round.ids[request.rank()] = request.id();
  round.waiting[request.rank()] = reply;
  round.deadline = std::min(round.deadline, now + TimeoutOf(request));
  if (round.waiting.size() == round.members.size()) Finish(key, absl::OkStatus());
}

std::optional<TimePoint> IdBroker::NextDeadline() const {
  std::optional<TimePoint> next;
  for (const auto& [key, round] : open_) {
    next = std::min(next.value_or(round.deadline), round.deadline);
  }
  return next;
}

void IdBroker::Expire(TimePoint now) {
  FailRounds([now](const Round& round) {
    if (now < round.deadline) return absl::OkStatus();
    std::vector<int> missing = round.members;
    std::erase_if(missing, [&](int rank) { return round.waiting.contains(rank); });
    return absl::DeadlineExceededError(
        absl::StrCat(FormatRanks(missing),
                     " did not ask for its id in time; every member must, under the same name"));
  });
}

absl::Status IdBroker::CheckAdmissible(const proto::ExchangeIdRequest& request) const {
  if (request.attempt() != attempt_) {
    return absl::FailedPreconditionError(absl::StrCat("rank ", request.rank(), " is from attempt ",
                                                      request.attempt(), ", and this is attempt ",
                                                      attempt_));
  }
  if (request.name().empty() || request.name().size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(absl::StrCat("a name has 1 to ", kMaxNameBytes, " bytes"));
  }
  if (const auto last = last_outcome_.find(request.name()); last != last_outcome_.end()) {
    const Outcome& outcome = last->second;
    if (request.use() == outcome.use && !outcome.status.ok()) return outcome.status;
    if (request.use() <= outcome.use) return Duplicate(request.rank());
  }
  if (open_.size() + last_outcome_.size() >= kMaxCommunicators) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an attempt has at most ", kMaxCommunicators, " names; use some again"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> IdBroker::MembersOf(
    const proto::ExchangeIdRequest& request) const {
  std::vector<int> members(request.members().begin(), request.members().end());
  if (members.empty()) {
    members.resize(world_size_);
    std::iota(members.begin(), members.end(), 0);
  }
  std::vector<bool> seen(world_size_);
  for (const int rank : members) {
    if (rank < 0 || rank >= world_size_) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no rank ", rank, " in a job of ", world_size_));
    }
    if (seen[rank]) {
      return absl::InvalidArgumentError(absl::StrCat("rank ", rank, " is listed twice"));
    }
    seen[rank] = true;
  }
  const int rank = request.rank();
  if (rank < 0 || rank >= world_size_ || !seen[rank]) {
    return absl::InvalidArgumentError(absl::StrCat("rank ", rank, " is not a member"));
  }
  if (request.from_all()) {
    if (request.id().size() <= kMaxGatheredIdBytes) return members;
    return absl::InvalidArgumentError(
        absl::StrCat("an id has at most ", kMaxGatheredIdBytes, " bytes"));
  }
  if ((rank == members.front()) == request.id().empty() || request.id().size() > kMaxIdBytes) {
    return absl::InvalidArgumentError(absl::StrCat("the first member, rank ", members.front(),
                                                   ", and no other gives an id, of 1 to ",
                                                   kMaxIdBytes, " bytes"));
  }
  return members;
}

absl::Status IdBroker::CheckAgainst(const Round& round, const proto::ExchangeIdRequest& request,
                                    const std::vector<int>& members) const {
  const int rank = request.rank();
  if (round.waiting.contains(rank)) return Duplicate(rank);
  if (members != round.members) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rank ", rank, " and rank ", round.waiting.begin()->first, " list different members"));
  }
  if (request.from_all() != round.from_all) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rank ", rank, " and rank ", round.waiting.begin()->first, " differ on who gives an id"));
  }
  for (const int ended : ended_ranks_) {
    if (std::ranges::count(members, ended) > 0) return Exited(ended);
  }
  return aborted_ ? Failing() : absl::OkStatus();
}

void IdBroker::FailRounds(const std::function<absl::Status(const Round&)>& judge) {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto& [key, round] = *next++;
    if (const absl::Status status = judge(round); !status.ok()) Finish(key, status);
  }
}

void IdBroker::Finish(const Key& key, const absl::Status& status) {
  const auto entry = open_.extract(key);
  const auto& [name, use] = entry.key();
  last_outcome_.insert_or_assign(name, Outcome{use, status});
  const Round& round = entry.mapped();
  absl::StatusOr<proto::ExchangeIdResponse> result = proto::ExchangeIdResponse();
  if (!status.ok()) {
    result = About(name, status);
  } else if (round.from_all) {
    for (const int rank : round.members) result->add_ids(round.ids.at(rank));
  } else {
    result->set_id(round.ids.at(round.members.front()));
  }
  for (const auto& [rank, reply] : round.waiting) reply(result);
}

}  // namespace rankwatch

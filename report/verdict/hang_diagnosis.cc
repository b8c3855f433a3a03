#include "report/verdict/hang_diagnosis.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "re2/re2.h"
#include "report/lookup.h"
#include "report/verdict/python_evidence.h"
#include "report/verdict/secondary_failures.h"
#include "report/verdict/wait_detection.h"

namespace rankwatch {
namespace {

using Ranks = std::vector<const proto::Rank*>;
using Kind = HangDiagnosis::Kind;

bool IsBusy(const proto::Activity& activity) {
  constexpr int kIdleBelowPercent = 5;
  // Nothing shows that an unmeasured rank is idle.
  return activity.unmeasured() ||
         activity.cpu_ms() * 100 >= activity.watched_ms() * kIdleBelowPercent ||
         activity.disk_bytes() > 0 || activity.gpu_busy() || activity.runnable();
}

std::vector<int> Numbers(const Ranks& ranks) {
  std::vector<int> numbers;
  for (const proto::Rank* rank : ranks) numbers.push_back(rank->rank());
  std::ranges::sort(numbers);
  return numbers;
}

template <typename Describe>
std::vector<CallSite> GroupBy(const Ranks& ranks, const SharedStacks& stacks, Describe describe) {
  std::map<std::string, std::vector<int>> groups;
  for (const proto::Rank* rank : ranks) groups[describe(*rank, stacks)].push_back(rank->rank());
  std::vector<CallSite> sites;
  sites.reserve(groups.size());
  for (auto& [call, members] : groups) sites.push_back({call, std::move(members)});
  std::ranges::sort(
      sites, {}, [](const CallSite& site) { return std::pair(site.ranks.size(), site.ranks[0]); });
  return sites;
}

std::string DescribeCall(const proto::Rank& rank, const SharedStacks& stacks) {
  const std::string place = PlaceOf(rank, stacks);
  return NameAwaitedCall(rank, stacks) + (place.empty() ? "" : ", at " + place);
}

// All but the largest group; in a tie, all.
std::vector<int> Minority(const std::vector<CallSite>& sites) {
  const bool has_majority =
      sites.size() > 1 && sites.back().ranks.size() > sites[sites.size() - 2].ranks.size();
  std::vector<int> ranks;
  for (size_t i = 0; i + (has_majority ? 1 : 0) < sites.size(); ++i) {
    ranks.insert(ranks.end(), sites[i].ranks.begin(), sites[i].ranks.end());
  }
  std::ranges::sort(ranks);
  return ranks;
}

// Ranks can also wait for each other in ways that we do not know, such as on a file or a socket.
void BlameAmongTheStuck(const Ranks& stuck, const SharedStacks& stacks, HangDiagnosis& result) {
  const std::vector<CallSite> places = GroupBy(stuck, stacks, PlaceOf);
  if (places.size() == 1 && !result.finished.empty() && stuck.size() > result.finished.size()) {
    result.kind = Kind::kLeftEarly;
    result.ranks = result.finished;
  } else {
    result.kind = Kind::kStuck;
    result.ranks = Minority(places);
  }
  result.is_guess = result.kind == Kind::kLeftEarly || result.ranks.size() < stuck.size();
}

// A rank whose watchdog has aborted its communicator runs on, so where it is says nothing.
bool HasRunOn(const proto::Rank& rank, const SharedStacks& stacks) {
  const proto::Process& process = stacks.Of(rank);
  return rank.has_watchdog() && (rank.has_exception() || IsLeavingTheJob(process) ||
                                 !(WaitsForGpu(process) || WaitsForPeers(process)));
}

// In a tie: a watchdog times out only where the collective was made.
std::vector<int> OddOnesOut(const std::vector<CallSite>& sites, const Ranks& waiting) {
  std::vector<int> odd = Minority(sites);
  if (std::ranges::count(odd, sites.back().ranks[0]) == 0) return odd;
  std::set<int> timed_out;
  for (const proto::Rank* rank : waiting) {
    if (rank->has_watchdog()) timed_out.insert(rank->rank());
  }
  std::vector<CallSite> elsewhere = sites;
  std::erase_if(elsewhere, [&](const CallSite& site) {
    return std::ranges::any_of(site.ranks, [&](int rank) { return timed_out.contains(rank); });
  });
  return elsewhere.size() == 1 ? elsewhere[0].ranks : odd;
}

// When a peer times out, PyTorch has each rank log how far it has got.
bool HadNoCallUnderWay(const proto::Rank* rank) {
  static const LazyRE2 kCounts = {
      R"(Last enqueued NCCL work: (\d+), last completed NCCL work: (\d+))"};
  return !rank->has_watchdog() &&
         std::ranges::any_of(rank->stderr_tail(), [](const std::string& line) {
           int64_t queued = 0;
           int64_t finished = 0;
           return RE2::PartialMatch(line, *kCounts, &queued, &finished) && queued == finished;
         });
}

void BlameAmongTheWaiting(const Ranks& waiting, const Ranks& on_gpus, const SharedStacks& stacks,
                          HangDiagnosis& result) {
  Ranks leaving = waiting;
  std::erase_if(leaving, [&](const proto::Rank* rank) {
    return rank->has_watchdog() || !IsLeavingTheJob(stacks.Of(*rank));
  });
  const bool all_on_gpus = !waiting.empty() && on_gpus.size() == waiting.size();
  // A host runs ahead of its GPU, and blocks anywhere. The probe has seen that their calls agree.
  const bool are_places_telling = on_gpus.empty() || on_gpus[0]->probe().groups().empty();
  result.may_be_gpu_work = !on_gpus.empty();
  Ranks absent;
  std::ranges::copy_if(on_gpus, std::back_inserter(absent), HadNoCallUnderWay);
  // Those lines are of the default group alone, so most ranks log them if another group is stuck.
  if (!absent.empty() && 2 * absent.size() <= waiting.size()) {
    result.kind = Kind::kSlow;
    result.ranks = Numbers(absent);
    result.is_guess = true;
  } else if (result.finished.size() > waiting.size() || (all_on_gpus && waiting.size() == 1)) {
    result.kind = all_on_gpus ? Kind::kSlow : Kind::kDiverged;
    result.ranks = Numbers(waiting);
  } else if (!result.finished.empty()) {
    result.kind = Kind::kLeftEarly;
    result.ranks = result.finished;
    result.may_be_gpu_work = false;
  } else if (!leaving.empty() && 2 * leaving.size() <= waiting.size()) {
    result.kind = Kind::kLeaving;
    result.ranks = Numbers(leaving);
    result.may_be_gpu_work = false;
  } else if (result.sites.size() > 1 && are_places_telling) {
    result.kind = Kind::kDiverged;
    result.ranks = OddOnesOut(result.sites, waiting);
    result.is_guess = !on_gpus.empty() || std::ranges::any_of(waiting, &proto::Rank::has_watchdog);
  } else if (on_gpus.empty() && std::ranges::any_of(waiting, [](const proto::Rank* rank) {
               return rank->has_activity() && IsBusy(rank->activity()) &&
                      RunningCollective(*rank) == nullptr && !rank->has_watchdog();
             })) {
    // Spinning in one call and racing through many look the same from outside.
    result.kind = Kind::kSlow;
    result.ranks = Numbers(waiting);
  }
}

// A program may do all its work inside an `except`, so this counts only for a rank that stands out.
std::vector<int> FindRaised(const proto::Report& report, const std::map<RankState, Ranks>& that_are,
                            bool calls_conflict) {
  Ranks raised;
  for (const auto& [state, ranks] : that_are) {
    if (state != RankState::kStuck && state != RankState::kFinished &&
        (state != RankState::kWaiting || !calls_conflict)) {
      continue;
    }
    std::ranges::copy_if(ranks, std::back_inserter(raised),
                         [](const proto::Rank* rank) { return HiddenException(*rank) != nullptr; });
  }
  return raised.size() < AllRanks(report).size() ? Numbers(raised) : std::vector<int>();
}

}  // namespace

RankState RankStateOf(const proto::Rank& rank, const SharedStacks& stacks) {
  if (rank.has_failed_at_ms())
    return ClassifyFailure(rank) == SecondaryFailure::kNone ? RankState::kUnknown
                                                            : RankState::kWaiting;
  if (rank.has_ending() && !rank.has_stopped_at_ms()) return RankState::kFinished;
  const proto::Process& process = stacks.Of(rank);
  const proto::Activity& activity = rank.activity();
  const proto::Thread* main = MainThread(process);
  if (main == nullptr && !rank.has_activity()) return RankState::kUnknown;
  if (activity.stopped() || rank.frozen() || (main != nullptr && main->state() == "T")) {
    return RankState::kFrozen;
  }
  if (IsInDebugger(process)) return RankState::kDebugged;
  if (ClassifyWatchdog(rank).value_or(SecondaryFailure::kNone) != SecondaryFailure::kNone)
    return RankState::kWaiting;
  const bool waits = activity.samples() > 0
                         ? activity.samples_waiting() == activity.samples()
                         : RunningCollective(rank) != nullptr || WaitsForPeers(process);
  if (waits) return RankState::kWaiting;
  const bool has_record =
      rank.has_runtime() || (!rank.traced_collectives().empty() && !rank.probe().replays_graphs());
  if (!has_record && !activity.moved() && WaitsForGpu(process)) return RankState::kWaitingForGpu;
  const bool busy = rank.has_activity() ? IsBusy(activity) : main->state() == "R";
  return busy ? RankState::kBusy : RankState::kStuck;
}

HangDiagnosis DiagnoseHang(const proto::Report& report) {
  using enum RankState;
  const SharedStacks stacks(report);
  CallComparison calls = CompareCalls(report);
  std::map<RankState, Ranks> that_are;
  for (const proto::Rank* rank : AllRanks(report)) {
    const proto::Activity& activity = rank->activity();
    if (activity.collective_bytes() > 0 || (activity.replayed_graph() && activity.moved()))
      return {.kind = Kind::kMoving};
    const RankState state = RankStateOf(*rank, stacks);
    const bool is_held = state == kFrozen || state == kDebugged;
    that_are[calls.waiting.contains(rank->rank()) && !is_held ? kWaiting : state].push_back(rank);
  }
  Ranks victims;
  std::ranges::merge(that_are[kWaiting], that_are[kWaitingForGpu], std::back_inserter(victims), {},
                     &proto::Rank::rank, &proto::Rank::rank);
  Ranks placed = victims;
  std::erase_if(placed, [&](const proto::Rank* rank) { return HasRunOn(*rank, stacks); });
  HangDiagnosis result = {.sites = GroupBy(placed, stacks, DescribeCall),
                          .finished = Numbers(that_are[kFinished]),
                          .calls = std::move(calls)};
  using Calls = CallComparison::Kind;
  const bool calls_conflict =
      result.calls.kind == Calls::kDiffer || result.calls.kind == Calls::kCycle;
  std::vector<int> raised = FindRaised(report, that_are, calls_conflict);
  const auto blame = [&](Kind kind, RankState state) {
    result.kind = kind;
    result.ranks = Numbers(that_are[state]);
  };
  if (!that_are[kDebugged].empty()) {
    blame(Kind::kDebugged, kDebugged);
  } else if (!that_are[kFrozen].empty()) {
    blame(Kind::kStuck, kFrozen);
  } else if (!raised.empty()) {
    result.kind = Kind::kRaised;
    result.ranks = std::move(raised);
  } else if (calls_conflict && (result.calls.is_certain || that_are[kBusy].empty())) {
    result.kind = Kind::kCallsConflict;
    result.ranks = result.calls.culprits;
  } else if (result.calls.kind == Calls::kAbsent &&
             std::ranges::includes(result.finished, result.calls.culprits) &&
             result.finished.size() <= result.calls.waiting.size()) {
    result.kind = Kind::kLeftEarly;
    result.ranks = result.calls.culprits;
  } else if (result.calls.kind == Calls::kGpuBehind) {
    result.kind = Kind::kGpuBehind;
    result.ranks = result.calls.culprits;
  } else if (result.calls.kind == Calls::kAllMadeIt && that_are[kBusy].empty()) {
    result.kind = Kind::kAllWaiting;
  } else if (!that_are[kBusy].empty()) {
    blame(Kind::kSlow, kBusy);
  } else if (!that_are[kStuck].empty() && !victims.empty()) {
    blame(Kind::kStuck, kStuck);
  } else if (!that_are[kStuck].empty()) {
    BlameAmongTheStuck(that_are[kStuck], stacks, result);
  } else if (result.calls.kind == Calls::kAbsent && !that_are[kWaitingForGpu].empty()) {
    blame(Kind::kSlow, kWaitingForGpu);
  } else {
    BlameAmongTheWaiting(victims, that_are[kWaitingForGpu], stacks, result);
  }
  return result;
}

}  // namespace rankwatch

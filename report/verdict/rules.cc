#include "report/verdict/rules.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include <csignal>
#include <functional>
#include "report/lookup.h"
#include "report/verdict/collective_text.h"
#include "report/verdict/gpu_health.h"
#include "report/verdict/host_memory.h"
#include "report/verdict/rank_failure.h"
#include "report/verdict/verdict_text.h"

namespace rankwatch {
namespace {

using proto::Verdict;
using Match = std::optional<Blame>;

// How long a rank's peers may take to fail because its child, the real trainer, has crashed.
constexpr int64_t kWrapperWindowMs = 5000;

Blame BlameRanks(const proto::Report& report, Verdict::Kind kind, std::vector<int> ranks) {
  std::ranges::sort(ranks);
  Blame blame = {.kind = kind, .culprits = std::move(ranks)};
  for (const proto::Node& node : report.nodes()) {
    for (const proto::Rank& rank : node.ranks()) {
      if (blame.culprits.empty() || rank.rank() != blame.culprits.front()) continue;
      blame.node = &node;
      blame.first = &rank;
      return blame;
    }
  }
  return blame;
}

template <typename Predicate>
Match BlameAllThat(const proto::Report& report, Verdict::Kind kind, Predicate is_at_fault) {
  std::vector<int> ranks;
  for (const proto::Node& node : report.nodes()) {
    for (const proto::Rank& rank : node.ranks()) {
      if (is_at_fault(node, rank)) ranks.push_back(rank.rank());
    }
  }
  return ranks.empty() ? Match() : BlameRanks(report, kind, std::move(ranks));
}

// Blames `first` for its own ending, and with it the ranks that failed in the same way.
Blame BlameEnding(const proto::Report& report, const proto::Node& node, const proto::Rank& first,
                  Verdict::Kind kind) {
  Blame blame = {.kind = kind, .node = &node, .first = &first, .is_by_own_ending = true};
  for (const proto::Rank* rank : AllRanks(report)) {
    if (rank == &first ||
        (rank->has_failed_at_ms() && first.has_failed_at_ms() && FailedAlike(*rank, first))) {
      blame.culprits.push_back(rank->rank());
    }
  }
  return blame;
}

template <typename Predicate>
Match BlameFirstIf(const Evidence& evidence, Verdict::Kind kind, Predicate holds) {
  if (evidence.first == nullptr || !holds(*evidence.first)) return std::nullopt;
  return BlameEnding(evidence.report, *evidence.node, *evidence.first, kind);
}

// A scheduler signals every process in any order, so ranks may react before the launcher knows.
bool ExplainsTheEnd(const proto::Signal& signal, const proto::Node& node,
                    const proto::Rank* first) {
  if (first != nullptr && EndedBy(*first, signal.number())) return true;
  if (!signal.ends_job()) return false;
  return std::ranges::any_of(node.ranks(), [&](const proto::Rank& rank) {
    const bool got_it_too = rank.outside_signal().number() == signal.number();
    if (first == nullptr) {
      return got_it_too || !rank.has_ending() || rank.ending().at_ms() >= signal.at_ms();
    }
    return signal.at_ms() <= first->failed_at_ms() ||
           (got_it_too && FailedSoonAfter(rank.outside_signal().at_ms(), *first));
  });
}

Match MatchStop(const Evidence& evidence) {
  const auto match = [&](const proto::Node& node, const proto::Signal& signal) -> Match {
    if (!ExplainsTheEnd(signal, node, evidence.first)) return std::nullopt;
    return Blame{
        .kind = Verdict::STOPPED, .node = &node, .first = evidence.first, .stop_signal = &signal};
  };
  for (const proto::Node& node : evidence.report.nodes()) {
    for (const proto::Signal& signal : node.signals()) {
      if (Match stop = match(node, signal)) return stop;
    }
  }
  // The launcher that got the signal may have had no ranks.
  if (!evidence.report.has_stop_signal()) return std::nullopt;
  for (const proto::Node& node : evidence.report.nodes()) {
    if (Match stop = match(node, evidence.report.stop_signal())) return stop;
  }
  return std::nullopt;
}

// Calls that differ can make a library fail in any way, and no failure makes them differ.
Match MatchDifferentCalls(const Evidence& evidence) {
  if (!evidence.report.has_mismatch()) return std::nullopt;
  return BlameRanks(evidence.report, Verdict::MISMATCH, OddOnesOut(evidence.report.mismatch()));
}

// A broken GPU makes its rank fail in any way, or hang while the others fail.
Match MatchBrokenGpu(const Evidence& evidence) {
  const proto::Report& report = evidence.report;
  if (evidence.first == nullptr && !report.has_silence() && !report.has_stall())
    return std::nullopt;
  return BlameAllThat(report, Verdict::GPU_ERROR, [](const auto& node, const auto& rank) {
    const proto::Gpu* gpu = GpuOf(node, rank);
    return gpu != nullptr && HasHardwareFault(node, *gpu);
  });
}

Match MatchLostNode(const Evidence& evidence) {
  if (evidence.has_own_failure()) return std::nullopt;
  return BlameAllThat(evidence.report, Verdict::NODE_LOST,
                      [](const auto& node, const auto&) { return node.lost(); });
}

Match MatchMissingFromCollective(const Evidence& evidence) {
  const proto::Report& report = evidence.report;
  const proto::Stall& stall = report.stall();
  // Ending a hung job kills its frozen ranks, and their peers then see them vanish.
  const bool is_our_doing = report.has_silence() && !stall.has_timeout_ms();
  if (evidence.has_own_failure() || !report.has_stall() || is_our_doing) return std::nullopt;
  return BlameRanks(report, stall.has_timeout_ms() ? Verdict::HANG : Verdict::EXIT,
                    {stall.missing().begin(), stall.missing().end()});
}

// Blames as `hang` does, if that is of the given kind.
Match BlameHangIf(const Evidence& evidence, bool (*is_its_kind)(HangDiagnosis::Kind)) {
  using Kind = HangDiagnosis::Kind;
  const proto::Report& report = evidence.report;
  if (!evidence.hang || !is_its_kind(evidence.hang->kind)) return std::nullopt;
  const HangDiagnosis& hang = *evidence.hang;
  const bool is_recorded = hang.kind == Kind::kRaised || hang.kind == Kind::kCallsConflict;
  bool is_explained = hang.kind == Kind::kDiverged;
  if (evidence.secondary == SecondaryFailure::kTimedOut) {
    is_explained = AllRanks(report).size() > 1;
  } else if (evidence.secondary == SecondaryFailure::kPeerLost) {
    // Where the others happened to be says nothing about a broken connection.
    is_explained = !hang.finished.empty() && (is_explained || hang.kind == Kind::kLeftEarly);
  }
  if (!is_recorded && !is_explained && !report.has_silence()) return std::nullopt;

  const bool is_hang = report.has_silence() || evidence.secondary == SecondaryFailure::kTimedOut;
  Verdict::Kind kind = is_hang ? Verdict::HANG : Verdict::MISMATCH;
  if (hang.kind == Kind::kLeftEarly) kind = Verdict::EXIT;
  if (hang.kind == Kind::kRaised) kind = Verdict::EXCEPTION;
  Blame blame = BlameRanks(report, kind, hang.ranks);
  blame.hang = hang;
  return blame;
}

Match MatchHiddenException(const Evidence& evidence) {
  return BlameHangIf(evidence, [](auto kind) { return kind == HangDiagnosis::Kind::kRaised; });
}

Match MatchConflictingCalls(const Evidence& evidence) {
  return BlameHangIf(evidence,
                     [](auto kind) { return kind == HangDiagnosis::Kind::kCallsConflict; });
}

// Finds the rank that held the others up, from where all of them were.
Match MatchHeldUp(const Evidence& evidence) {
  return BlameHangIf(evidence, [](auto) { return true; });
}

Match MatchOutOfMemory(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::OUT_OF_MEMORY, [&](const proto::Rank& rank) {
    return FindOomKill(*evidence.node, rank) != nullptr;
  });
}

Match MatchKernelFault(const Evidence& evidence) {
  Match match = BlameFirstIf(evidence, Verdict::GPU_ERROR, [&](const proto::Rank& rank) {
    return HasKernelFault(*evidence.node, rank);
  });
  if (match) match->is_by_own_ending = false;
  return match;
}

// Whether the rank's own ending says so little that a crash just before it is the better answer.
bool EndedWithoutCause(const proto::Rank& rank) {
  if (LostAPeer(rank) || rank.runtime().failure() == proto::Runtime::PROGRAM) return true;
  return rank.runtime().failure() != proto::Runtime::GPU_ERROR && FindCrash(rank) == nullptr &&
         !rank.has_exception() && !rank.ending().has_signal();
}

// A wrapper script outlives its crashed trainer, and may outlive the peers that fail for want of
// it.
Match MatchEarlierChildCrash(const Evidence& evidence) {
  if (evidence.first == nullptr || !EndedWithoutCause(*evidence.first)) return std::nullopt;
  const int64_t failed_ms = evidence.first->failed_at_ms();
  int64_t earliest_ms = failed_ms + 1;
  Match match;
  for (const proto::Node& node : evidence.report.nodes()) {
    for (const proto::Rank& rank : node.ranks()) {
      // A rank that lives to raise is the trainer itself, and no wrapper.
      if (rank.has_exception() && FindCrash(rank) == nullptr) continue;
      for (const proto::Process& child : rank.crashed_children()) {
        const int64_t at_ms = child.fault().signal().at_ms();
        if (at_ms >= earliest_ms || failed_ms - at_ms > kWrapperWindowMs) continue;
        earliest_ms = at_ms;
        match = Blame{.node = &node, .first = &rank, .crash = &child};
      }
    }
  }
  if (!match) return std::nullopt;
  Blame blame = BlameEnding(evidence.report, *match->node, *match->first, Verdict::CRASH);
  blame.crash = match->crash;
  return blame;
}

Match MatchRuntimeGpuError(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::GPU_ERROR, [](const proto::Rank& rank) {
    return rank.runtime().failure() == proto::Runtime::GPU_ERROR;
  });
}

Match MatchProgramGaveUp(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::EXIT, [](const proto::Rank& rank) {
    return rank.runtime().failure() == proto::Runtime::PROGRAM;
  });
}

// The stack of its abort is always the same, and only its message tells why.
Match MatchNcclWatchdog(const Evidence& evidence) {
  Match match = BlameFirstIf(evidence, Verdict::CRASH, [](const proto::Rank& rank) {
    return ClassifyWatchdog(rank) && rank.ending().signal() != SIGKILL && !rank.has_exception();
  });
  if (match) match->crash = FindCrash(*match->first);
  return match;
}

Match MatchCrash(const Evidence& evidence) {
  Match match = BlameFirstIf(evidence, Verdict::CRASH, [](const proto::Rank& rank) {
    return FindCrash(rank) != nullptr ||
           (!rank.has_exception() && IsCrashSignal(rank.ending().signal()));
  });
  if (match) match->crash = FindCrash(*match->first);
  return match;
}

Match MatchException(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::EXCEPTION, std::mem_fn(&proto::Rank::has_exception));
}

Match MatchKill(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::KILLED,
                      [](const proto::Rank& rank) { return rank.ending().has_signal(); });
}

// Such a rank waits for the abort, so it may not count as failed.
Match MatchRuntimeError(const Evidence& evidence) {
  const auto has_error = [](const proto::Rank& rank) {
    return rank.runtime().failure() > proto::Runtime::ELSEWHERE;
  };
  if (evidence.first != nullptr) return BlameFirstIf(evidence, Verdict::EXIT, has_error);
  for (const proto::Rank* rank : AllRanks(evidence.report)) {
    if (has_error(*rank)) return BlameRanks(evidence.report, Verdict::EXIT, {rank->rank()});
  }
  return std::nullopt;
}

Match MatchFailureToStart(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::EXIT,
                      [](const proto::Rank& rank) { return !rank.start_error().empty(); });
}

Match MatchExit(const Evidence& evidence) {
  return BlameFirstIf(evidence, Verdict::EXIT, [](const proto::Rank&) { return true; });
}

Match MatchCrashOfLiveRanksChild(const Evidence& evidence) {
  for (const proto::Node& node : evidence.report.nodes()) {
    for (const proto::Rank& rank : node.ranks()) {
      if (rank.crashed_children().empty()) continue;
      Blame blame = BlameEnding(evidence.report, node, rank, Verdict::CRASH);
      blame.crash = &*rank.crashed_children().rbegin();
      return blame;
    }
  }
  return std::nullopt;
}

constexpr Rule kRulesAfterTheEnd[] = {
    // Causes that make any rank fail, in any way.
    {"stopped", MatchStop, DescribeStop},
    {"different-calls", MatchDifferentCalls, DescribeDifferentCalls},
    {"broken-gpu", MatchBrokenGpu, DescribeGpuFault},
    // No rank failed for a reason of its own, so who kept them waiting?
    {"lost-node", MatchLostNode, DescribeLostNode},
    {"missing-from-collective", MatchMissingFromCollective, DescribeMissingFromCollective},
    {"hidden-exception", MatchHiddenException, DescribeHeldUp},
    {"conflicting-calls", MatchConflictingCalls, DescribeHeldUp},
    {"held-up", MatchHeldUp, DescribeHeldUp},
    // Something else explains the first failure.
    {"out-of-memory", MatchOutOfMemory, DescribeOutOfMemory},
    {"kernel-fault", MatchKernelFault, DescribeGpuFault},
    {"earlier-child-crash", MatchEarlierChildCrash, DescribeCrash},
    // The first failure is the cause.
    {"runtime-gpu-error", MatchRuntimeGpuError, DescribeRuntimeError},
    {"program-gave-up", MatchProgramGaveUp, DescribeRuntimeError},
    {"nccl-watchdog", MatchNcclWatchdog, DescribeNcclWatchdog},
    {"crash", MatchCrash, DescribeCrash},
    {"exception", MatchException, DescribeException},
    {"killed", MatchKill, DescribeKill},
    {"runtime-error", MatchRuntimeError, DescribeRuntimeError},
    {"could-not-start", MatchFailureToStart, DescribeFailureToStart},
    {"exit", MatchExit, DescribeExit},
};

constexpr Rule kRulesWhileRunning[] = {
    {"child-crash", MatchCrashOfLiveRanksChild, DescribeCrash},
};

}  // namespace

Evidence::Evidence(const proto::Report& report) : report(report) {
  std::tuple<bool, bool, int64_t> earliest;
  for (const proto::Node& each : report.nodes()) {
    for (const proto::Rank& rank : each.ranks()) {
      if (!rank.has_failed_at_ms()) continue;
      const SecondaryFailure kind = ClassifyFailure(rank);
      // A rank that times out closes its connections, so a lost peer is the least likely cause.
      const std::tuple order(kind != SecondaryFailure::kNone, kind == SecondaryFailure::kPeerLost,
                             rank.failed_at_ms());
      if (first != nullptr && order >= earliest) continue;
      first = &rank;
      node = &each;
      secondary = kind;
      earliest = order;
    }
  }
  if (has_own_failure() || (first == nullptr && !report.has_silence())) return;
  // A watchdog waits between its message and its abort, and a victim's may be quicker.
  const std::vector<const proto::Rank*> ranks = AllRanks(report);
  const auto count = [&](SecondaryFailure kind) {
    return std::ranges::count(ranks, std::optional(kind),
                              [](auto* rank) { return ClassifyWatchdog(*rank); });
  };
  if (first != nullptr && count(SecondaryFailure::kTimedOut) > 0)
    secondary = SecondaryFailure::kTimedOut;
  const bool is_alone =
      count(SecondaryFailure::kNone) == 1 && count(SecondaryFailure::kTimedOut) > 0;
  for (const proto::Node& each : report.nodes()) {
    for (const proto::Rank& rank : each.ranks()) {
      if (ClassifyWatchdog(rank) != SecondaryFailure::kNone ||
          !(is_alone || MentionsCudaError(rank.watchdog().text())))
        continue;
      first = &rank;
      node = &each;
      secondary = SecondaryFailure::kNone;
      return;
    }
  }
}

void Evidence::DiagnoseIfHeldUp() {
  if (!has_own_failure() && (first != nullptr || report.has_silence())) hang = DiagnoseHang(report);
}

std::span<const Rule> RulesFor(const proto::Report& report) {
  if (report.job().still_running()) return kRulesWhileRunning;
  return kRulesAfterTheEnd;
}

}  // namespace rankwatch

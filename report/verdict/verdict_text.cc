#include "report/verdict/verdict_text.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include <set>
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "report/lookup.h"
#include "report/tracebacks/traceback.h"
#include "report/verdict/advice.h"
#include "report/verdict/collective_text.h"
#include "report/verdict/gpu_health.h"
#include "report/verdict/hang_text.h"
#include "report/verdict/host_memory.h"
#include "report/verdict/python_evidence.h"
#include "report/verdict/secondary_failures.h"
#include "report/verdict/wait_detection.h"

namespace rankwatch {
namespace {

constexpr int kHangStatus = 124;
constexpr int kStragglersNamed = 2;
constexpr size_t kLongestMessage = 160;
// A shorter pause may be an ordinary step.
constexpr int64_t kStuckBeforeStopMs = 3000;

// "rank 2 crashed at step 101"
std::string Opening(const proto::Rank& rank, std::string_view what_happened) {
  return absl::StrCat("rank ", rank.rank(), " ", what_happened, AtStep(rank));
}

// " (node-a, pid 4121, thread "loader-1")"
std::string Whereabouts(const Blame& blame) {
  std::string text = absl::StrCat(" (", blame.node->host().name(), ", pid ",
                                  blame.crash != nullptr ? blame.crash->pid() : blame.first->pid());
  if (blame.crash != nullptr && !blame.crash->threads().empty()) {
    const proto::Thread& thread = blame.crash->threads(0);
    if (thread.tid() != blame.crash->pid()) {
      absl::StrAppend(&text, ", thread \"", thread.name(), "\"");
    }
  }
  return text + ")";
}

// C++ and logging libraries say why they abort only on standard error.
std::string AbortMessage(const proto::Fault& fault, const proto::Rank& rank) {
  if (!fault.message().empty() || fault.signal().number() != SIGABRT) return fault.message();
  const auto& lines = rank.stderr_tail();
  for (int i = lines.size() - 1; i >= 0; --i) {
    if (absl::StrContains(lines[i], "terminate called")) {
      const bool has_what = i + 1 < lines.size() && absl::StrContains(lines[i + 1], "what():");
      return has_what ? absl::StrCat(lines[i], ": ", absl::StripAsciiWhitespace(lines[i + 1]))
                      : lines[i];
    }
    for (const char* mark : {"Check failed", "Fatal Python error: ", "panicked at", "Assertion"}) {
      if (absl::StrContains(lines[i], mark) && !lines[i].ends_with(": Aborted")) return lines[i];
    }
  }
  return "";
}

std::string DescribeFault(const proto::Process& process) {
  const proto::Fault& fault = process.fault();
  std::string text = SignalName(fault.signal().number());
  if (!fault.description().empty()) absl::StrAppend(&text, ", ", fault.description());
  if (fault.signal().has_sender()) {
    const proto::Sender& sender = fault.signal().sender();
    absl::StrAppend(&text, sender.pid() == process.pid() ? ", raised by the process itself"
                                                         : ", sent by " + DescribeSender(sender));
  }
  return text;
}

std::string WatchdogsReason(const proto::Rank& rank) {
  const std::string_view text = rank.watchdog().text();
  return Ellipsize(text.substr(0, text.find('\n')), kLongestMessage);
}

void AddEvidence(const std::vector<std::string>& lines, proto::Verdict& verdict) {
  for (const std::string& line : lines) verdict.add_evidence(line);
}

std::string DescribeLaterFailure(const proto::Rank& rank) {
  const std::string ending =
      rank.has_exception() ? "raised " + rank.exception().type() : DescribeEnding(rank);
  switch (ClassifyFailure(rank)) {
    case SecondaryFailure::kPeerLost:
      return "lost a peer and " + ending;
    case SecondaryFailure::kTimedOut:
      return "timed out waiting, and " + ending;
    case SecondaryFailure::kCallsDiffer:
      return "got data for another call, and " + ending;
    case SecondaryFailure::kNone:
      break;
  }
  return "failed later, perhaps as a result: " + ending;
}

// Ranks other than the first culprit, and what the teardown had to do.
void DescribeOtherRanks(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  std::map<std::string, std::vector<int>> ranks_by_fate;
  bool cut_short = false;
  for (const proto::Node& node : report.nodes()) {
    for (const proto::Rank& rank : node.ranks()) {
      const bool is_culprit = std::ranges::binary_search(blame.culprits, rank.rank());
      const auto note = [&](const std::string& fate) {
        ranks_by_fate[fate].push_back(rank.rank());
      };
      if (!rank.injected().empty()) note("was struck by --inject " + rank.injected());
      if (is_culprit && &rank != blame.first && rank.has_failed_at_ms() && !blame.hang) {
        note("failed in the same way");
      } else if (!is_culprit && rank.has_failed_at_ms() && blame.stop_signal == nullptr) {
        note(DescribeLaterFailure(rank));
      }
      if (rank.force_killed() && !rank.has_ending()) {
        note("survived SIGKILL, stuck in the kernel, and may still hold resources");
      } else if (rank.force_killed() && rank.has_stopped_at_ms()) {
        const int64_t waited = rank.ending().at_ms() - rank.stopped_at_ms();
        note(absl::StrCat(
            "had to be killed ",
            waited >= node.grace_ms()
                ? "when the grace period of " + FormatMilliseconds(node.grace_ms()) + " ended"
                : "before the grace period ended",
            "; a save in progress was cut short"));
        cut_short |= waited >= node.grace_ms();
      }
      if (!rank.crashed_children().empty() && &rank != blame.first) {
        note("had a child that crashed; see the full report");
      }
    }
  }
  for (const auto& [fate, ranks] : ranks_by_fate) {
    verdict.add_evidence(absl::StrCat(FormatRanks(ranks), " ", fate));
  }
  if (cut_short) verdict.add_advice("if ranks need longer to save, raise --shutdown-timeout");
}

void AddHangText(const HangText& text, proto::Verdict& verdict) {
  AddEvidence(text.evidence, verdict);
  if (!text.advice.empty()) verdict.add_advice(text.advice);
  if (!text.cause.empty()) verdict.set_cause(text.cause);
  if (text.stack) *verdict.mutable_stack() = *text.stack;
}

// A rank that holds the others up has often said why. What they all said last says nothing.
void QuoteLastOutput(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& culprit = *blame.first;
  const auto last = [](const auto& tail) { return tail.empty() ? "" : *tail.rbegin(); };
  std::set<std::string> common = {""};
  for (const proto::Rank* rank : AllRanks(report)) {
    if (std::ranges::binary_search(blame.culprits, rank->rank())) continue;
    common.insert({last(rank->stdout_tail()), last(rank->stderr_tail())});
  }
  // The standard error of a rank that failed in turn ends in that failure.
  const bool is_own = !culprit.has_failed_at_ms() && DeadThread(culprit) == nullptr;
  for (const std::string& line :
       {is_own ? last(culprit.stderr_tail()) : "", last(culprit.stdout_tail())}) {
    if (!common.contains(line)) verdict.add_evidence(QuoteLastLine(culprit, line));
  }
  if (culprit.probe().has_handling() && HiddenException(culprit) != nullptr) {
    verdict.add_evidence(
        "it was handling " +
        Ellipsize(SummarizeException(culprit.probe().handling()), kLongestMessage));
  }
}

}  // namespace

std::string QuoteLastLine(const proto::Rank& rank, const std::string& line) {
  return absl::StrCat("rank ", rank.rank(), " last wrote: ", Ellipsize(line, kLongestMessage));
}

void DescribeStop(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  const proto::Signal& signal = *blame.stop_signal;
  std::string text = "the job was stopped by " + SignalName(signal.number());
  if (signal.has_sender()) {
    absl::StrAppend(&text, " from ", DescribeSender(signal.sender()));
  } else if (signal.code() == SI_KERNEL) {
    text += " from the terminal";
  }
  verdict.set_summary(text);
  verdict.set_exit_status(128 + signal.number());
  if (!signal.ends_job()) {
    verdict.add_evidence(absl::StrCat("it was passed on as a warning, and rank ",
                                      blame.first->rank(), " had no handler for it"));
    verdict.add_advice("handle it in the program to save and go on");
  }
  if (signal.number() == SIGHUP) verdict.set_cause("hangup");
  if (report.quiet_before_stop_ms() < kStuckBeforeStopMs) return;
  const HangDiagnosis hang = DiagnoseHang(report);
  if (hang.sites.empty() || hang.kind == HangDiagnosis::Kind::kDebugged) return;
  const HangText stuck = DescribeHang(report, hang);
  verdict.add_evidence("before that, " + stuck.summary);
  AddHangText(stuck, verdict);
  if (!hang.ranks.empty())
    QuoteLastOutput(report, {.first = FindRank(report, hang.ranks[0]), .culprits = hang.ranks},
                    verdict);
}

void DescribeDifferentCalls(const proto::Report& report, const Blame&, proto::Verdict& verdict) {
  verdict.set_summary(DescribeMismatch(report.mismatch()));
  verdict.add_advice(
      "all ranks must make the same calls in the same order, with the same types and counts");
}

// The summary is the gravest trouble, and the rest is evidence.
void DescribeGpuFault(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Gpu& gpu = *GpuOf(*blame.node, *blame.first);
  std::vector<std::string> trouble = DescribeGpuTrouble(*blame.node, gpu);
  verdict.set_summary(absl::StrCat(Opening(*blame.first, "had a GPU error"), ": ", trouble.front(),
                                   Whereabouts(blame)));
  trouble.front() =
      blame.first->has_exception()  ? "it raised " + SummarizeException(blame.first->exception())
      : blame.first->has_watchdog() ? "its NCCL watchdog said: " + WatchdogsReason(*blame.first)
      : blame.first->runtime().failure_message().empty() ? "it " + DescribeEnding(*blame.first)
                                                         : blame.first->runtime().failure_message();
  AddEvidence(trouble, verdict);
  verdict.add_advice(AdviseOnGpu(*blame.node, gpu));
  verdict.set_hardware_fault(NeedsRecovery(*blame.node, gpu));
}

void DescribeLostNode(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  verdict.set_summary(absl::StrCat("node ", blame.node->host().name(), " was lost, with ",
                                   FormatRanks(blame.culprits)));
  verdict.add_evidence(blame.node->lost_because());
  verdict.add_advice("look at that node's own logs, and at the scheduler's");
}

void DescribeMissingFromCollective(const proto::Report& report, const Blame& blame,
                                   proto::Verdict& verdict) {
  const proto::Stall& stall = report.stall();
  verdict.set_summary(DescribeStall(stall) + (blame.first == nullptr ? "" : Whereabouts(blame)));
  if (stall.has_timeout_ms()) {
    verdict.set_exit_status(kHangStatus);
    verdict.add_advice(
        stall.missing().empty()
            ? "all had made the call, so look at the network and at the streams' earlier work"
            : "if it was only slow, raise the job's timeout");
  } else if (blame.first != nullptr) {
    verdict.add_evidence(
        absl::StrCat("rank ", blame.first->rank(), " ", DescribeEnding(*blame.first)));
    verdict.add_advice(
        stall.vanished()
            ? "it called _exit, or was killed under a wrapper that hid that; start wrapped "
              "programs with exec"
            : advice::kDifferentCalls);
  }
}

void DescribeHeldUp(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  const HangText text = DescribeHang(report, *blame.hang);
  verdict.set_summary(text.summary + (blame.first == nullptr ? "" : Whereabouts(blame)));
  AddHangText(text, verdict);
  if (blame.first != nullptr && blame.kind != proto::Verdict::EXCEPTION)
    QuoteLastOutput(report, blame, verdict);
  verdict.set_exit_status(blame.kind == proto::Verdict::HANG ? kHangStatus : 1);
}

void DescribeOutOfMemory(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  const proto::OomKill& kill = *FindOomKill(*blame.node, rank);
  const proto::Host& host = blame.node->host();
  verdict.set_summary(absl::StrCat(
      rank.ending().signal() == SIGKILL ? "" : "a child of ",
      Opening(rank, kill.has_pid() ? "was killed" : "was probably killed"), ": out of memory",
      host.has_memory_limit() ? ", at a limit of " + FormatBytes(host.memory_limit()) : "",
      Whereabouts(blame)));
  verdict.add_evidence(
      kill.has_pid()
          ? "the kernel's log names it as the victim"
          : absl::StrCat(kill.source(), " counted a kill just then, but names no victim"));
  AddEvidence(DescribeHostMemory(*blame.node, rank), verdict);
  verdict.set_cause("host-out-of-memory");
}

void DescribeNcclWatchdog(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  verdict.set_summary(absl::StrCat(Opening(rank, "was aborted by PyTorch's NCCL watchdog"), ": ",
                                   WatchdogsReason(rank), Whereabouts(blame)));
  if (const proto::Thread* main = MainThread(rank.process())) {
    if (proto::Thread python = PythonFramesOf(*main); !python.frames().empty())
      *verdict.mutable_stack() = std::move(python);
  }
  verdict.add_advice(
      LostAPeer(rank) ? "no rank had left, so look at the network; NCCL_DEBUG=WARN names the peer"
      : MentionsCudaError(rank.watchdog().text())
          ? "CUDA reports a kernel's fault at a later call; CUDA_LAUNCH_BLOCKING=1 finds the kernel"
          : "its GPU or a CUDA call was stuck; look for an Xid in dmesg");
}

void DescribeCrash(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  if (blame.crash == nullptr) {
    verdict.set_summary(absl::StrCat(Opening(rank, "crashed"), ": ",
                                     SignalName(rank.ending().signal()), Whereabouts(blame)));
    verdict.add_evidence("there is no stack: " + rank.capture_gap());
    verdict.add_advice("a core dump would show where: run again after `ulimit -c unlimited`");
    return;
  }
  const proto::Fault& fault = blame.crash->fault();
  const bool is_child = blame.crash != &rank.process();
  verdict.set_crashed_pid(blame.crash->pid());
  verdict.set_summary(absl::StrCat(
      is_child ? absl::StrCat("a child (", blame.crash->name(), ") of ") : "",
      Opening(rank, "crashed"), ": ", DescribeFault(*blame.crash), Whereabouts(blame)));
  if (const std::string message = AbortMessage(fault, rank); !message.empty()) {
    verdict.add_evidence("message: " + message);
  }
  const int fault_status = 128 + fault.signal().number();
  if (report.job().still_running()) {
    verdict.add_evidence(
        absl::StrCat("rank ", rank.rank(), " itself lived on, and so did the job"));
  } else if (!rank.has_failed_at_ms()) {
    verdict.add_evidence("another rank failed just after, probably because of that");
  } else if (is_child) {
    verdict.add_evidence(absl::StrCat(
        "rank ", rank.rank(), " then ", DescribeEnding(rank),
        ShellStatus(rank.ending()) == fault_status ? "" : ", probably because of that"));
    // Its own words let the reader judge that.
    if (rank.has_exception()) {
      verdict.add_evidence("it raised " +
                           Ellipsize(SummarizeException(rank.exception()), kLongestMessage));
    } else if (ShellStatus(rank.ending()) != fault_status && !rank.stderr_tail().empty()) {
      verdict.add_evidence("its last line was: " +
                           Ellipsize(*rank.stderr_tail().rbegin(), kLongestMessage));
    }
  } else if (rank.ending().core_dumped() || ShellStatus(rank.ending()) != fault_status) {
    verdict.add_evidence("the process then " + DescribeEnding(rank));
  }
  if (ShellStatus(rank.ending()) == 0 || rank.force_killed() || !rank.has_failed_at_ms()) {
    verdict.set_exit_status(fault_status);
  }
  verdict.add_advice(absl::StrCat(advice::OnCrash(*blame.crash),
                                  "; `rankwatch bundle` packs all this for a bug report"));
}

void DescribeRuntimeError(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Runtime& runtime = blame.first->runtime();
  const bool is_gpu = blame.kind == proto::Verdict::GPU_ERROR;
  verdict.set_summary(absl::StrCat(Opening(*blame.first, is_gpu ? "had a GPU error" : "gave up"),
                                   ": ", runtime.failure_message(), Whereabouts(blame)));
  if (!is_gpu) return verdict.add_advice("that is the program's own reason; its logs may say more");
  verdict.add_evidence("it ran on " + runtime.device());
  verdict.add_advice(
      "CUDA reports a kernel's fault at a later call; compute-sanitizer finds the kernel, and an "
      "Xid in dmesg points to the hardware");
}

void DescribeException(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  const proto::Exception& exception = rank.exception();
  const bool is_nested = exception.has_rank_variable();
  verdict.set_summary(absl::StrCat(
      is_nested ? absl::StrCat("rank ", exception.rank_variable(), " of the torchrun inside ") : "",
      Opening(rank, "raised"), ": ", Ellipsize(SummarizeException(exception), kLongestMessage),
      Whereabouts(blame)));
  if (!exception.stack().name().empty())
    verdict.add_evidence("it was raised in " + exception.stack().name());
  if (exception.has_loader_signal()) {
    verdict.add_evidence("a DataLoader worker of it was killed by " +
                         SignalName(exception.loader_signal()));
  }
  for (const std::string& cause : exception.causes())
    verdict.add_evidence("it followed from " + cause);
  if (!rank.crashed_children().empty()) {
    const proto::Process& child = *rank.crashed_children().rbegin();
    verdict.add_evidence(absl::StrCat("a child (", child.name(), ") of it also crashed, with ",
                                      SignalName(child.fault().signal().number()),
                                      ", but nothing links the two; see the full report"));
  }
  if (rank.process().has_fault()) {
    verdict.add_evidence("it then crashed on its way out: " + DescribeFault(rank.process()));
    verdict.set_exit_status(1);
  } else if (rank.has_stopped_at_ms()) {
    proto::Rank exiting = rank;
    exiting.clear_exception();
    const std::string place = PlaceOf(exiting);
    verdict.add_evidence(absl::StrCat(
        "it had not exited ", FormatMilliseconds(rank.stopped_at_ms() - exception.at_ms()),
        " later, and was stopped", place.empty() ? "" : " in ", place));
  }
  const SecondaryFailure secondary = ClassifyFailure(rank);
  verdict.add_advice(secondary == SecondaryFailure::kPeerLost
                         ? advice::OnSecondaryFailure(secondary)
                         : advice::kOwnCode);
  if (is_nested) verdict.add_advice("replace the torchrun inside the script with `rankwatch run`");
}

void DescribeKill(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  const int signal = rank.ending().signal();
  std::string how = "was killed by " + SignalName(signal);
  if (rank.outside_signal().number() == signal) {
    absl::StrAppend(&how, " from ", DescribeSender(rank.outside_signal().sender()));
  }
  verdict.set_summary(Opening(rank, how) + Whereabouts(blame));
  if (!rank.injected().empty()) return verdict.add_advice("run without --inject to end the drill");
  verdict.add_evidence("rankwatch did not send that signal");
  if (signal == SIGKILL) verdict.add_evidence("the kernel counted no kill for want of memory");
  verdict.add_advice(advice::OnKill(signal));
}

void DescribeFailureToStart(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  verdict.set_summary(
      absl::StrCat(Opening(rank, "could not be started"), ": ", rank.start_error()));
  verdict.add_advice(CanNeverStart(rank)
                         ? "check the program's first line and its permissions"
                         : "the trouble is the host's and may pass; --max-restarts tries again");
}

void DescribeExit(const proto::Report&, const Blame& blame, proto::Verdict& verdict) {
  verdict.set_summary(Opening(*blame.first, DescribeEnding(*blame.first)) + Whereabouts(blame));
  const proto::Probe::Exit* exit = FinalExit(*blame.first);
  if (exit == nullptr) {
    verdict.add_evidence("it ended by itself, before any signal from rankwatch");
    return verdict.add_advice(advice::kExit);
  }
  if (!exit->message().empty()) {
    const std::string_view line =
        std::string_view(exit->message()).substr(0, exit->message().find('\n'));
    verdict.set_summary(absl::StrCat(Opening(*blame.first, DescribeEnding(*blame.first)), ": ",
                                     Ellipsize(line, kLongestMessage), Whereabouts(blame)));
  }
  verdict.add_evidence("it called sys.exit in " + PlaceIn(exit->stack()));
  if (exit->has_handling()) {
    verdict.add_evidence("it was handling " +
                         Ellipsize(SummarizeException(exit->handling()), kLongestMessage));
  }
  *verdict.mutable_stack() = exit->stack();
  verdict.add_advice("the program chose to exit; see why at that line");
}

void DescribeCircumstances(const proto::Report& report, const Blame& blame,
                           proto::Verdict& verdict) {
  if (blame.is_by_own_ending) {
    if (const proto::Gpu* gpu = GpuOf(*blame.node, *blame.first))
      AddEvidence(DescribeGpuTrouble(*blame.node, *gpu), verdict);
    if (LostAPeer(*blame.first) && !blame.first->has_watchdog())
      verdict.add_evidence(
          "its last words are about losing a peer, so the cause may be another rank");
  }
  AddEvidence(DescribeOutlivedXids(report), verdict);
  if (const auto not_finite = DescribeNotFinite(report)) verdict.add_evidence(*not_finite);
  DescribeOtherRanks(report, blame, verdict);
  for (const proto::Straggler& straggler : report.stragglers() | std::views::take(kStragglersNamed))
    verdict.add_evidence(DescribeStraggler(straggler));
  if (blame.first != nullptr && !blame.first->probe().gaps().empty())
    verdict.add_evidence(blame.first->probe().gaps(0));
}

}  // namespace rankwatch

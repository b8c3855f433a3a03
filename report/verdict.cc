#include "report/verdict.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "report/blame.h"
#include "report/evidence.h"
#include "report/runtime_text.h"

namespace rankwatch {
namespace {

// "rank 2 crashed at step 101"
std::string Opening(const proto::Rank& rank, std::string_view what_happened) {
  std::string text = absl::StrCat("rank ", rank.rank(), " ", what_happened);
  if (rank.has_last_step()) absl::StrAppend(&text, " at step ", rank.last_step());
  return text;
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

void AdviseOnFault(const proto::Process& process, proto::Verdict& verdict) {
  const proto::Fault& fault = process.fault();
  if (fault.stack_overflow()) {
    verdict.add_advice("look for endless recursion or a huge local array; ulimit -s sets the size");
  } else if (!fault.mapped_file().empty()) {
    verdict.add_advice(
        fault.mapped_file().starts_with("/dev/shm/")
            ? "free or enlarge /dev/shm (in Docker, --shm-size), and do not truncate mapped files"
            : "check that the file's disk has room, and that nothing truncates it during the job");
  } else if (fault.signal().has_sender() && fault.signal().sender().pid() != process.pid()) {
    verdict.add_advice("the signal came from outside, so the stack only shows where it was");
  } else if (fault.signal().number() == SIGILL) {
    verdict.add_advice("if this is no deliberate trap, the code was built for another processor");
  }
}

void ExplainCrash(const Blame& blame, bool still_running, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  if (blame.crash == nullptr) {
    verdict.set_summary(absl::StrCat(Opening(rank, "crashed"), ": ",
                                     SignalName(rank.ending().signal()), Whereabouts(blame)));
    verdict.add_evidence("there is no stack: " + rank.capture_gap());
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
  if (still_running) {
    verdict.add_evidence(
        absl::StrCat("rank ", rank.rank(), " itself lived on, and so did the job"));
  } else if (!rank.has_failed_at_ms()) {
    verdict.add_evidence("another rank failed just after, probably because of that");
  } else if (is_child) {
    verdict.add_evidence(absl::StrCat(
        "rank ", rank.rank(), " then ", DescribeEnding(rank),
        ShellStatus(rank.ending()) == fault_status ? "" : ", probably because of that"));
  } else if (rank.ending().core_dumped() || ShellStatus(rank.ending()) != fault_status) {
    verdict.add_evidence("the process then " + DescribeEnding(rank));
  }
  if (ShellStatus(rank.ending()) == 0 || rank.force_killed() || !rank.has_failed_at_ms()) {
    verdict.set_exit_status(fault_status);
  }
  AdviseOnFault(*blame.crash, verdict);
}

void ExplainKill(const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  const int signal = rank.ending().signal();
  std::string how = "was killed by " + SignalName(signal);
  if (rank.outside_signal().number() == signal) {
    absl::StrAppend(&how, " from ", DescribeSender(rank.outside_signal().sender()));
  }
  verdict.set_summary(Opening(rank, how) + Whereabouts(blame));
  if (!rank.injected().empty()) return;
  verdict.add_evidence("rankwatch did not send that signal");
  if (signal == SIGKILL) {
    verdict.add_advice(
        "SIGKILL has no visible sender; look for the kernel's out-of-memory killer in dmesg, and "
        "at the scheduler's limits");
  }
}

void ExplainExit(const Blame& blame, proto::Verdict& verdict) {
  const proto::Rank& rank = *blame.first;
  verdict.set_summary(
      rank.start_error().empty()
          ? Opening(rank, DescribeEnding(rank)) + Whereabouts(blame)
          : absl::StrCat(Opening(rank, "could not be started"), ": ", rank.start_error()));
}

void ExplainRuntimeFailure(const Blame& blame, proto::Verdict& verdict) {
  const proto::Runtime& runtime = blame.first->runtime();
  const bool is_gpu = blame.kind == proto::Verdict::GPU_ERROR;
  verdict.set_summary(absl::StrCat(Opening(*blame.first, is_gpu ? "had a GPU error" : "gave up"),
                                   ": ", runtime.failure_message(), Whereabouts(blame)));
  if (!is_gpu) return;
  verdict.add_evidence("it ran on " + runtime.device());
  verdict.add_advice(
      "CUDA reports a kernel's fault at a later call; compute-sanitizer finds the kernel, and an "
      "Xid in dmesg points to the hardware");
}

void ExplainStall(const proto::Stall& stall, const Blame& blame, proto::Verdict& verdict) {
  constexpr int kHangStatus = 124;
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
            : "every rank must make the same calls; check that all have as many batches");
  }
}

void ExplainStop(const Blame& blame, proto::Verdict& verdict) {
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
}

// A rank that we had to signal, or that exited with 0, has no status of its own.
int ExitStatusOf(const proto::Rank* culprit) {
  if (culprit == nullptr || (culprit->has_stopped_at_ms() && culprit->ending().has_signal())) {
    return 1;
  }
  return std::max(ShellStatus(culprit->ending()), 1);
}

void ExplainFailure(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  verdict.mutable_ranks()->Assign(blame.culprits.begin(), blame.culprits.end());
  if (blame.first != nullptr) verdict.set_first_rank(blame.first->rank());
  verdict.set_exit_status(ExitStatusOf(blame.first));
  if (blame.stalled) return ExplainStall(report.stall(), blame, verdict);
  if (blame.kind == proto::Verdict::MISMATCH) {
    verdict.set_summary(DescribeMismatch(report.mismatch()));
    return verdict.add_advice(
        "all ranks must make the same calls in the same order, with the same types and counts");
  }
  if (blame.kind == proto::Verdict::NODE_LOST) {
    verdict.set_summary(absl::StrCat("node ", blame.node->host().name(), " was lost, with ",
                                     FormatRanks(blame.culprits)));
    return verdict.add_evidence("its agent's connection closed");
  }

  if (blame.kind == proto::Verdict::CRASH) {
    ExplainCrash(blame, report.job().still_running(), verdict);
  } else if (blame.kind == proto::Verdict::KILLED) {
    ExplainKill(blame, verdict);
  } else if (blame.first->runtime().failure() > proto::Runtime::ELSEWHERE) {
    ExplainRuntimeFailure(blame, verdict);
  } else {
    ExplainExit(blame, verdict);
  }
  if (LostAPeer(*blame.first)) {
    verdict.add_evidence(
        "its last words are about losing a peer, so the cause may be another rank");
  }
}

// Ranks other than the first culprit, and what the teardown had to do.
void ExplainTheRest(const proto::Report& report, const Blame& blame, proto::Verdict& verdict) {
  std::map<std::string, std::vector<int>> ranks_by_fate;
  bool cut_short = false;
  for (const proto::Node& node : report.nodes()) {
    for (const proto::Rank& rank : node.ranks()) {
      const bool is_culprit = std::ranges::binary_search(blame.culprits, rank.rank());
      const auto note = [&](const std::string& fate) {
        ranks_by_fate[fate].push_back(rank.rank());
      };
      if (!rank.injected().empty()) note("was struck by --inject " + rank.injected());
      if (is_culprit && &rank != blame.first && rank.has_failed_at_ms()) {
        note("failed in the same way");
      } else if (!is_culprit && rank.has_failed_at_ms() && blame.stop_signal == nullptr) {
        note((LostAPeer(rank) ? "lost a peer and " : "failed later, perhaps as a result: ") +
             DescribeEnding(rank));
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

}  // namespace

proto::Verdict Decide(const proto::Report& report) {
  const Blame blame = AssignBlame(report);
  proto::Verdict verdict;
  verdict.set_kind(blame.kind);
  if (blame.kind == proto::Verdict::NONE) return verdict;
  if (blame.kind == proto::Verdict::STOPPED) {
    ExplainStop(blame, verdict);
  } else {
    ExplainFailure(report, blame, verdict);
  }
  ExplainTheRest(report, blame, verdict);
  return verdict;
}

}  // namespace rankwatch

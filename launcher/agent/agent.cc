#include "launcher/agent/agent.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "launcher/agent/attempt.h"
#include "launcher/agent/detachment.h"
#include "launcher/agent/emulated_nodes.h"
#include "launcher/agent/publisher.h"
#include "launcher/agent/signal_source.h"
#include "launcher/coordinator/coordinator_host.h"
#include "launcher/host/ports.h"
#include "launcher/installation.h"
#include "launcher/output/live_job.h"
#include "report/redactor.h"

namespace rankwatch {
namespace {

// Two pipes, two logs, and a connection each to the broker and from the shim.
constexpr rlim_t kDescriptorsPerRank = 6;
constexpr rlim_t kOwnDescriptors = 64;
// For emulated nodes to pass on the last of their output, and for the last report to be stored.
constexpr Duration kNodeExitTimeout = 3min;

// Returns the limit as it was.
absl::StatusOr<rlimit> RaiseOpenFileLimit(int ranks) {
  rlimit original = {};
  getrlimit(RLIMIT_NOFILE, &original);
  const rlim_t needed = kOwnDescriptors + kDescriptorsPerRank * ranks;
  if (original.rlim_max < needed) {
    return absl::ResourceExhaustedError(absl::StrCat(ranks, " ranks need ", needed,
                                                     " open files and the limit is ",
                                                     original.rlim_max, ": raise `ulimit -Hn`"));
  }
  const rlimit raised = {original.rlim_max, original.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  return original;
}

proto::Job DescribeJob(const JobSpec& spec, std::time_t start) {
  proto::Job job;
  job.set_run_id(ToValidUtf8(spec.run_id));
  for (std::string& word : Redactor(spec.environment, spec.program.argv).RedactedCommand()) {
    job.add_command(std::move(word));
  }
  job.set_started_at(
      absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromTimeT(start), absl::UTCTimeZone()));
  job.set_launcher_version(kVersion);
  return job;
}

// Does what the coordinator says, and tells the user.
class Agent {
 public:
  Agent(const JobSpec& spec, EventLoop& loop, ChildReaper& reaper, rlimit open_file_limit)
      : console_(loop, spec.local_ranks * spec.node_count),
        log_(loop, console_, spec),
        signal_policy_(spec.signals_to_handle),
        services_{.spec = spec,
                  .loop = loop,
                  .reaper = reaper,
                  .console = console_,
                  .log = log_,
                  .signal_policy = signal_policy_,
                  .tell_coordinator =
                      [this](proto::AgentMessage message) { link_->Send(std::move(message)); },
                  .open_file_limit = open_file_limit,
                  .job_start = std::time(nullptr)} {}

  absl::StatusOr<int> Run(SignalSource& signals) {
    const JobSpec& spec = services_.spec;
    for (const std::string& warning : spec.warnings) console_.Warn(warning);
    for (const std::string& note : spec.notes) console_.Say(note);
    CoordinatorLink::Handlers handlers = {
        .on_message = std::bind_front(&Agent::OnMessage, this),
        .on_lost = [this] { GiveUp("the coordinator was lost"); }};
    log_.Open([this] { Join(); });
    if (spec.node == 0) {
      RW_ASSIGN_OR_RETURN(
          CoordinatorHost * host,
          CoordinatorHost::Start(services_.loop, {.node_count = spec.node_count,
                                                  .max_restarts = spec.max_restarts,
                                                  .hangs = {ToMilliseconds(spec.hang_timeout),
                                                            ToMilliseconds(spec.hang_warning)},
                                                  .job = DescribeJob(spec, services_.job_start)}));
      services_.coordinator_target = host->target();
      link_ = &host->Connect(std::move(handlers));
    } else {
      services_.coordinator_target = spec.emulation->coordinator_target;
      link_ =
          &CoordinatorLink::Open(services_.loop, services_.coordinator_target, std::move(handlers));
    }
    signals.Start(std::bind_front(&Agent::OnSignal, this));
    services_.loop.Run();

    log_.Record("run_ended", {.exit_status = exit_status_});
    log_.Drain();
    console_.Drain();
    return exit_status_.value_or(1);
  }

 private:
  void Join() {
    const JobSpec& spec = services_.spec;
    proto::AgentMessage message;
    message.mutable_join()->set_node(spec.node);
    message.mutable_join()->set_ranks(spec.local_ranks);
    message.mutable_join()->set_host_name(spec.host_name);
    link_->Send(std::move(message));
    if (spec.node != 0) return;
    const RunLog::File live = log_.Create(kLiveJobFile);
    log_.Append(live, DescribeLiveJob(services_.coordinator_target, ToMilliseconds(spec.grace)));
    if (const absl::Status status = emulated_.Start(); !status.ok()) {
      return GiveUp(status.message());
    }
    if (stop_signal_) emulated_.Relay(*stop_signal_);
  }

  // Once the job has begun, the coordinator notices too, and gives the verdict.
  void OnEmulatedNodeEnded(int node) {
    if (world_size_ == 0 && !exit_status_) {
      return GiveUp(absl::StrCat("node ", node, " ended before the job began"));
    }
    QuitIfDone();
  }

  void OnMessage(const proto::CoordinatorMessage& message) {
    switch (message.body_case()) {
      case proto::CoordinatorMessage::kPrepare:
        return OfferPort(message.attempt());
      case proto::CoordinatorMessage::kStart:
        return StartAttempt(message.attempt(), message.start());
      case proto::CoordinatorMessage::kAllStarted:
        return AnnounceStart(message.attempt());
      case proto::CoordinatorMessage::kAbort:
        if (attempts_.contains(message.attempt())) {
          attempts_.at(message.attempt()).Abort(message.abort());
        }
        return;
      case proto::CoordinatorMessage::kReport:
        return publisher_.Add(message.report());
      case proto::CoordinatorMessage::kSurvey:
        if (attempts_.contains(message.attempt()))
          attempts_.at(message.attempt()).Survey(message.survey());
        return;
      case proto::CoordinatorMessage::kNotice:
        return ShowNotice(message.attempt(), message.notice());
      case proto::CoordinatorMessage::kExitStatus:
        exit_status_ = message.exit_status();
        last_call_ = services_.loop.After(kNodeExitTimeout, [this] { services_.loop.Quit(); });
        return QuitIfDone();
      case proto::CoordinatorMessage::BODY_NOT_SET:
        return;
    }
  }

  void OfferPort(int attempt) {
    proto::AgentMessage message;
    message.set_attempt(attempt);
    // A free port is chosen while the last one is still reserved, so that it differs.
    if (services_.spec.master_port != 0) port_ = {};
    absl::StatusOr<PortReservation> port = ReservePort(services_.spec.master_port);
    if (port.ok()) {
      port_ = *std::move(port);
      message.set_port(port_.port);
    } else {
      console_.Say(port.status().message());
      message.set_cannot_start(true);
    }
    link_->Send(std::move(message));
  }

  void StartAttempt(int number, const proto::Start& start) {
    std::erase_if(attempts_, [](const auto& entry) { return entry.second.finished(); });
    world_size_ = start.world_size();
    log_.Record("attempt_started",
                {.attempt = number, .detail = absl::StrCat("port ", start.master_port())});
    Attempt& attempt = attempts_.try_emplace(number, services_, number, start).first->second;
    if (stop_signal_) Stop(attempt, *stop_signal_);
  }

  void AnnounceStart(int attempt) {
    log_.Record("all_started", {.attempt = attempt});
    std::string line =
        world_size_ == 1 ? "the rank is up" : absl::StrCat("all ", world_size_, " ranks are up");
    if (services_.spec.node_count > 1) {
      absl::StrAppend(&line, " on ", services_.spec.node_count, " nodes");
    }
    if (attempt > 0) {
      absl::StrAppend(&line, " again (restart ", attempt, " of ", services_.spec.max_restarts, ")");
    } else if (!log_.folder().empty()) {
      absl::StrAppend(&line, "; logs are in ", log_.folder().string());
    }
    console_.Say(line);
    if (attempt == 0 && services_.spec.detached) {
      log_.Drain();  // The commands for a live job need its file.
      ReportDetachedStart(log_.folder());
    }
  }

  void OnSignal(proto::Signal signal, SignalPolicy::Route route) {
    using Action = SignalPolicy::Action;
    const Action action = signal.number() == SIGKILL
                              ? Action::kKill
                              : signal_policy_.Decide(signal.number(), route, Clock::now());
    if (action == Action::kNone) return;
    log_.Record("signal", {.pid = signal.sender().pid(), .detail = SignalName(signal.number())});
    action == Action::kKill ? emulated_.Hurry() : emulated_.Relay(signal);
    Attempt* current = attempts_.empty() ? nullptr : &attempts_.rbegin()->second;
    if (action == Action::kWarnRanks) {
      if (current != nullptr) current->OnSignal(signal);
      return;
    }
    hurry_ |= action == Action::kKill;
    if (!stop_signal_) {
      signal.set_ends_job(true);
      stop_signal_ = signal;
      if (current != nullptr) Stop(*current, signal);
    }
    if (!hurry_) return;
    for (auto& [number, attempt] : attempts_) attempt.Hurry();
  }

  void Stop(Attempt& attempt, const proto::Signal& signal) {
    proto::AgentMessage message;
    message.set_stop(true);
    link_->Send(std::move(message));
    attempt.OnSignal(signal);
    if (hurry_) attempt.Hurry();
  }

  void ShowNotice(int attempt, const proto::Notice& notice) {
    if (notice.lines().empty()) return;
    log_.Record(notice.event(), {.attempt = attempt, .detail = notice.lines(0)});
    console_.Say(notice.lines(0));
    for (int i = 1; i < notice.lines_size(); ++i)
      console_.Print("  " + ToPrintable(notice.lines(i)) + "\n");
  }

  // The guardian then kills what is left.
  void GiveUp(std::string_view reason) {
    console_.Say(reason);
    services_.loop.Quit();
  }

  void QuitIfDone() {
    if (exit_status_ && publisher_.idle() && emulated_.all_ended()) services_.loop.Quit();
  }

  Console console_;
  RunLog log_;
  SignalPolicy signal_policy_;
  Services services_;
  EmulatedNodes emulated_{services_, std::bind_front(&Agent::OnEmulatedNodeEnded, this)};
  Publisher publisher_{services_, [this] { QuitIfDone(); }};
  CoordinatorLink* link_ = nullptr;
  PortReservation port_;
  std::map<int, Attempt> attempts_;  // The last is the current one; others are being explained.
  int world_size_ = 0;
  std::optional<proto::Signal> stop_signal_;
  bool hurry_ = false;
  std::optional<int> exit_status_;
  Subscription last_call_;
};

}  // namespace

absl::Status RunAgent(const JobSpec& spec) {
  RW_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  ChildReaper reaper;
  RW_ASSIGN_OR_RETURN(const std::unique_ptr<SignalSource> signals,
                      SignalSource::Create(*loop, reaper));
  RW_ASSIGN_OR_RETURN(const rlimit open_file_limit,
                      RaiseOpenFileLimit(spec.local_ranks * spec.node_count));
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Agent agent(spec, *loop, reaper, open_file_limit);
  RW_ASSIGN_OR_RETURN(const int status, agent.Run(*signals));
  signals->SendExitStatus(status);
  _exit(status);  // gRPC's threads, and perhaps a stalled writer, are still running.
}

}  // namespace rankwatch

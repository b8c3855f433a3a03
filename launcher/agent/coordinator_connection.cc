#include "launcher/agent/coordinator_connection.h"

#include <algorithm>
#include <utility>

#include <fcntl.h>
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "base/version.h"
#include "launcher/coordinator/run_settings.h"
#include "launcher/election/quorum.h"
#include "launcher/host/network.h"
#include "launcher/rpc/rpc_log.h"
#include "report/secrets/redactor.h"

namespace rankwatch {
namespace {

Cluster ClusterOf(const JobSpec& spec) {
  return spec.cluster.value_or(
      Cluster{.min_nodes = spec.node_count, .max_nodes = spec.node_count, .node_rank = spec.node});
}

proto::RunState::Settings SettingsOf(const JobSpec& spec) {
  proto::RunState::Settings settings;
  settings.set_max_restarts(spec.max_restarts);
  settings.set_backoff_ms(ToMilliseconds(spec.restart_backoff));
  settings.set_restarts_on_repeats(spec.restarts_on_repeats);
  settings.set_hang_timeout_ms(ToMilliseconds(spec.hang_timeout));
  settings.set_hang_warning_ms(ToMilliseconds(spec.hang_warning));
  settings.set_warning_time_ms(ToMilliseconds(spec.grace));
  settings.set_checks_nodes(spec.checks_nodes);
  settings.set_runs_health_check(!spec.health_check.empty());
  settings.set_excluded_nodes(spec.excluded_nodes);
  settings.set_keeps_snapshots(spec.keeps_snapshots);
  settings.set_stores_snapshots(!spec.snapshot_dir.empty());
  settings.set_snapshot_job(spec.snapshot_job);
  return settings;
}

Coordinator::Options CoordinatorOptions(const JobSpec& spec, const proto::Job& job,
                                        const proto::RunState::Settings& settings) {
  const Cluster cluster = ClusterOf(spec);
  Coordinator::Options options = {.nodes = {.min_nodes = cluster.min_nodes,
                                            .max_nodes = cluster.max_nodes,
                                            .is_numbered = cluster.node_rank.has_value(),
                                            .node_names = cluster.node_names,
                                            .job_id = ToValidUtf8(cluster.job_id),
                                            .join_timeout = cluster.join_timeout,
                                            .last_call = cluster.last_call,
                                            .own_node = spec.node},
                                  .token_hint = ToValidUtf8(cluster.token_hint),
                                  .job = job,
                                  .has_failover = cluster.has_failover};
  ApplySettings(settings, options);
  return options;
}

}  // namespace

proto::Job DescribeJob(const AgentContext& context) {
  const JobSpec& spec = context.spec;
  proto::Job job;
  job.set_run_id(ToValidUtf8(spec.run_id));
  for (std::string& word : Redactor(spec.environment, spec.program.argv).RedactedCommand())
    job.add_command(std::move(word));
  job.set_started_at(
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", context.job_start, absl::UTCTimeZone()));
  job.set_launcher_version(kVersion);
  return job;
}

absl::Status CoordinatorConnection::Start() {
  CaptureGrpcLog();
  const JobSpec& spec = context_.spec;
  if (!spec.cluster && spec.node == 0) return Host({}, {});
  if (!spec.cluster) {
    link_ = &CoordinatorClient::Open(context_.loop, OpenChannel(target(), nullptr), LinkHandlers());
    Send(MakeJoin(""));
    StartHeartbeat();
    return absl::OkStatus();
  }
  RW_ASSIGN_OR_RETURN(credentials_, DeriveCredentials(spec.cluster->token));
  search_.emplace(
      context_, credentials_,
      CoordinatorSearch::Handlers{.host = std::bind_front(&CoordinatorConnection::Host, this),
                                  .dial = std::bind_front(&CoordinatorConnection::Dial, this),
                                  .give_up = handlers_.on_lost});
  return absl::OkStatus();
}

void CoordinatorConnection::WithdrawToken() {
  if (search_) search_->WithdrawToken();
}

absl::Status CoordinatorConnection::Host(UniqueFd listener, std::vector<Credentials> identities) {
  handlers_.on_hosting();
  has_first_port_ = listener.valid();
  hosted_as_ = identities;
  const JobSpec& spec = context_.spec;
  return StartServer(
      {.coordinator = CoordinatorOptions(spec, DescribeJob(context_), SettingsOf(spec)),
       .node_timeout = ClusterOf(spec).node_timeout,
       .listener = std::move(listener),
       .identities = std::move(identities),
       .on_store_client = handlers_.on_store_client});
}

absl::Status CoordinatorConnection::StartServer(CoordinatorServer::Options options) {
  options.on_report = [this](proto::Report report) {
    proto::CoordinatorMessage message;
    message.mutable_report()->Swap(&report);
    handlers_.on_message(std::move(message));
  };
  RW_ASSIGN_OR_RETURN(host_, CoordinatorServer::Start(context_.loop, std::move(options)));
  link_ = &host_->Connect(LinkHandlers());
  return absl::OkStatus();
}

void CoordinatorConnection::JoinAsHost(const std::string& run_folder) {
  if (host_ == nullptr) return;
  proto::AgentMessage join = MakeJoin("");
  join.mutable_join()->set_node(0);
  Send(std::move(join));
  host_->Open(run_folder);
}

void CoordinatorConnection::Dial(const std::string& address, const Credentials& credentials) {
  dialled_as_ = credentials;
  OpenStandby();
  proto::Endpoint endpoint;
  endpoint.set_address(address);
  endpoint.set_port(context_.spec.cluster->port);
  Connect(endpoint, /*with_ballot=*/false);
}

void CoordinatorConnection::OpenStandby() {
  if (!context_.spec.cluster->has_failover || standby_.valid()) return;
  if (absl::StatusOr<UniqueFd> listener = ListenOn(0); listener.ok())
    standby_ = *std::move(listener);
}

void CoordinatorConnection::Connect(const proto::Endpoint& endpoint, bool with_ballot) {
  address_ = endpoint.address();
  port_ = endpoint.port();
  channel_ = OpenChannel(TargetOf(address_, port_), &dialled_as_);
  link_ = &CoordinatorClient::Open(context_.loop, channel_, LinkHandlers());
  proto::AgentMessage join = MakeJoin(address_);
  if (with_ballot) *join.mutable_join()->mutable_ballot() = voter_.MakeBallot(Clock::now());
  Send(std::move(join));
  StartHeartbeat();
  if (with_ballot) heartbeat_->BeatFromNow();
}

CoordinatorClient::Handlers CoordinatorConnection::LinkHandlers() {
  return {std::bind_front(&CoordinatorConnection::OnMessage, this),
          std::bind_front(&CoordinatorConnection::OnEnded, this)};
}

proto::AgentMessage CoordinatorConnection::MakeJoin(const std::string& dialled_address) const {
  const JobSpec& spec = context_.spec;
  const Cluster cluster = ClusterOf(spec);
  proto::AgentMessage message;
  proto::Join& join = *message.mutable_join();
  join.set_protocol_version(kProtocolVersion);
  join.set_launcher_version(kVersion);
  join.set_job_id(ToValidUtf8(cluster.job_id));
  if (cluster.node_rank) join.set_node(*cluster.node_rank);
  join.set_ranks(spec.local_ranks);
  join.set_host_name(spec.host_name);
  join.set_min_nodes(cluster.min_nodes);
  join.set_max_nodes(cluster.max_nodes);
  join.set_dialled_address(dialled_address);
  join.set_local_addr(ToValidUtf8(cluster.local_addr));
  join.set_role(ToValidUtf8(spec.role));
  join.set_keeps_snapshots(spec.keeps_snapshots);
  join.set_votes(spec.cluster.has_value());
  if (standby_.valid()) join.set_standby_port(PortOf(standby_.get()));
  return message;
}

void CoordinatorConnection::OnMessage(proto::CoordinatorMessage message) {
  LogMessage("from the coordinator", message);
  if (link_ == nullptr || redirect_ || (voter_.IsStale(message) && !why_electing_)) return;
  if (heartbeat_) heartbeat_->Heard(message);
  if (!why_electing_) last_heard_ = Clock::now();
  if (message.has_redirect()) {
    redirect_ = message.redirect();
    // What is the loopback on that machine has the address that we dialled.
    if (IsLoopback(redirect_->address()) && !address_.empty()) redirect_->set_address(address_);
    return link_->Cancel();
  }
  if (message.has_roster()) {
    for (proto::Roster::Candidate& candidate : *message.mutable_roster()->mutable_candidates()) {
      if (IsLoopback(candidate.endpoint().address()) && !address_.empty())
        candidate.mutable_endpoint()->set_address(address_);
    }
  }
  if (std::optional<proto::AgentMessage> reply = voter_.Hear(message))
    return Send(*std::move(reply));
  if (message.has_welcome()) OnWelcome(message);
  if (message.hands_over()) HangUp();
  handlers_.on_message(std::move(message));
}

void CoordinatorConnection::OnWelcome(const proto::CoordinatorMessage& message) {
  welcome_ = message.welcome();
  why_electing_.reset();
  if (own_address_.empty()) own_address_ = welcome_->own_address();
  if (host_ != nullptr && message.term() > 0) Announce(message.term());
  if (host_ != nullptr || !channel_) return;
  const absl::StatusOr<RelayServer*> relay = RelayServer::Start(context_.loop, channel_);
  if (!relay.ok()) return handlers_.on_lost(std::string(relay.status().message()));
  relay_ = *relay;
}

// With a term of 0, this node is only a candidate.
void CoordinatorConnection::Announce(int64_t term) {
  const Cluster& cluster = *context_.spec.cluster;
  proto::Announcement announcement;
  announcement.set_term(term);
  announcement.set_port(PortOf(standby_.get()));
  announcement.set_job_id(ToValidUtf8(cluster.job_id));
  announcement.set_min_nodes(cluster.min_nodes);
  announcement.set_max_nodes(cluster.max_nodes);
  *announcement.mutable_job() = voter_.roster().run().job();
  announcer_.emplace(context_.loop, cluster.host, cluster.port, dialled_as_, announcement);
}

void CoordinatorConnection::FollowRedirect(const proto::Endpoint& endpoint) {
  if (host_ != nullptr) dialled_as_ = credentials_;
  if (std::exchange(welcome_, std::nullopt) || host_ != nullptr) handlers_.on_redirect();
  host_ = nullptr;  // It lives on, and shows other launchers the way.
  voter_ = {};
  OpenStandby();
  Connect(endpoint, /*with_ballot=*/false);
}

void CoordinatorConnection::OnCoordinatorLost() {
  const std::string why = timed_out_ ? "it fell silent" : "its connection closed";
  if (relay_ != nullptr) {
    CutOffRanks();
    lost_relay_ = std::exchange(relay_, nullptr);
  }
  if (has_resigned_ || host_ != nullptr || !voter_.CanElect()) {
    if (!has_resigned_ && !voter_.wants_no_successor()) {
      why_no_successor_ =
          "the nodes that are left are no majority, so they cannot tell that it has stopped; "
          "a job of three nodes, or of two and a spare, would go on";
    }
    return handlers_.on_lost(why);
  }
  why_electing_ = why;
  handlers_.on_election(why);
  // If it is alive and has only given this node up, it says so.
  const bool has_left = !IsMember(voter_.roster(), voter_.roster().coordinator());
  if (timed_out_ || has_left) return TryNextCandidate();
  proto::Endpoint last;
  last.set_address(address_);
  last.set_port(port_);
  Connect(last, /*with_ballot=*/true);
}

void CoordinatorConnection::TryNextCandidate() {
  const std::optional<proto::Roster::Candidate> next =
      has_resigned_ ? std::nullopt : voter_.NextCandidate();
  if (next)
    return next->id() == voter_.id() ? Stand() : Connect(next->endpoint(), /*with_ballot=*/true);
  if (!has_resigned_ && why_no_successor_.empty())
    why_no_successor_ =
        "this node found no majority for a successor; the job may be going on without it";
  handlers_.on_lost(*why_electing_);
}

void CoordinatorConnection::Stand() {
  const proto::RunState& run = voter_.roster().run();
  Coordinator::Options options = CoordinatorOptions(context_.spec, run.job(), run.settings());
  options.is_successor = options.has_failover = true;
  options.silence = Clock::now() - last_heard_;
  if (absl::Time start;
      absl::ParseTime(absl::RFC3339_full, run.job().started_at(), &start, nullptr))
    options.age = std::max<Duration>(absl::ToChronoMilliseconds(absl::Now() - start), 0s);
  const absl::Status status =
      StartServer({.coordinator = options,
                   .node_timeout = NodeTimeout(),
                   .listener = UniqueFd(fcntl(standby_.get(), F_DUPFD_CLOEXEC, 0)),
                   .identities = {dialled_as_},
                   .on_store_client = [](UniqueFd) {},
                   .own_id = voter_.id(),
                   .roster = voter_.roster()});
  if (!status.ok()) return TryNextCandidate();
  proto::AgentMessage join = MakeJoin("");
  *join.mutable_join()->mutable_ballot() = voter_.MakeBallot(Clock::now());
  Send(std::move(join));
  host_->Open(run.run_folder());
  Announce(0);
}

Duration CoordinatorConnection::NodeTimeout() const {
  return welcome_ ? std::chrono::milliseconds(
                        std::clamp<int64_t>(welcome_->node_timeout_ms(), 1, INT32_MAX))
                  : ClusterOf(context_.spec).node_timeout;
}

void CoordinatorConnection::OnEnded(const absl::Status& status) {
  LogInfo("the connection to the coordinator ended: ", status.ToString());
  link_ = nullptr;
  heartbeat_.reset();
  if (redirect_) return FollowRedirect(*std::exchange(redirect_, std::nullopt));
  voter_.OnDisconnected(timed_out_, NodeTimeout(), Clock::now());
  if (why_electing_) {
    announcer_.reset();
    if (host_ != nullptr) std::exchange(host_, nullptr)->Close();
    if (!absl::IsAborted(status)) return TryNextCandidate();
    why_no_successor_ = status.message();
    return handlers_.on_lost(*why_electing_);
  }
  if (welcome_) return OnCoordinatorLost();
  if (!search_ || host_ != nullptr) return handlers_.on_lost(std::string(status.message()));
  search_->OnDialFailed(address_, status);
}

void CoordinatorConnection::StartHeartbeat() {
  timed_out_ = false;
  const auto give_up = [this] {
    LogWarning("missed deadline: the coordinator's heartbeat");
    timed_out_ = true;
    link_->Cancel();
  };
  heartbeat_.emplace(context_.loop, NodeTimeout(),
                     Heartbeat::Handlers{.send = [this] { Send({}); }, .on_silence = give_up});
}

void CoordinatorConnection::Send(proto::AgentMessage message) {
  if (link_ == nullptr) return;
  message.set_term(voter_.term());
  LogMessage("to the coordinator", message);
  link_->Send(std::move(message));
}

std::string CoordinatorConnection::target() const {
  if (host_ != nullptr) return host_->target();
  return relay_ != nullptr ? relay_->target() : context_.spec.emulation->coordinator_target;
}

// Gloo announces the address of this host's name, and falls back to the loopback.
std::string CoordinatorConnection::InterfaceForGloo(const std::string& master_addr) const {
  const std::string& own = own_address_.empty() ? master_addr : own_address_;
  if (!search_ || IsLoopback(own)) return "";
  const std::string& named = search_->address_of_own_name();
  const bool is_usable = !named.empty() && !IsLoopback(named) && IsOwnAddress(named);
  return is_usable ? "" : InterfaceOf(own);
}

void CoordinatorConnection::HangUp() {
  has_resigned_ = true;
  heartbeat_.reset();
  announcer_.reset();
  if (link_ != nullptr) std::exchange(link_, nullptr)->Cancel();
  if (host_ != nullptr) host_->Close();
  standby_.Reset();
}

void CoordinatorConnection::Resign() {
  has_resigned_ = true;
  if (why_electing_) HangUp();
}

void CoordinatorConnection::CutOffRanks() {
  if (lost_relay_ != nullptr) lost_relay_->Close();
}

void CoordinatorConnection::WhenSafeToExit(std::function<void()> done) {
  host_ != nullptr ? host_->WhenOtherNodesLeft(std::move(done)) : done();
}

}  // namespace rankwatch

#include "launcher/rpc/coordinator_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>
#include <sys/socket.h>

#include <map>
#include <optional>
#include <utility>

#include <set>
#include "absl/strings/str_cat.h"
#include "base/local_socket.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "launcher/election/candidacy.h"
#include "launcher/host/network.h"
#include "launcher/rpc/peer_acceptor.h"
#include "launcher/rpc/rank_services.h"
#include "launcher/rpc/rpc_log.h"
#include "launcher/rpc/silence_timer.h"
#include "launcher/rpc/write_queue.h"

namespace rankwatch {
namespace {

using proto::AgentMessage;
using proto::CoordinatorMessage;

constexpr Duration kSilenceCheckInterval = 250ms;

// The coordinator's side of Attach. Apart from gRPC's reactions, it is used on the loop alone.
class ServerCall final : public grpc::ServerBidiReactor<AgentMessage, CoordinatorMessage> {
 public:
  // Gets nullopt once the call has broken. It must call ReadNext or End.
  using Receiver = std::function<void(ServerCall&, std::optional<AgentMessage>)>;

  ServerCall(EventLoop& loop, grpc::CallbackServerContext& context, Receiver receiver)
      : loop_(loop), context_(context), receiver_(std::move(receiver)) {
    ReadNext();
  }

  std::optional<int> node;  // While it is a member.
  bool was_admitted = false;
  std::optional<proto::Join> voter;  // While it waits for this candidate to win.
  SilenceTimer silence;

  // Empty for a process of this machine.
  std::string address() const { return AddressOfPeer(context_.peer()); }

  void Send(CoordinatorMessage message) { write_queue_.Push(std::move(message)); }
  void ReadNext() { StartRead(&incoming_); }
  void Break() { context_.TryCancel(); }

  void End(const absl::Status& status) {
    write_queue_.Close();
    Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())});
  }

  void OnWriteDone(bool ok) override { write_queue_.OnWriteDone(ok); }

  void OnReadDone(bool ok) override {
    loop_.Post(
        [this, ok] { receiver_(*this, ok ? std::optional(std::move(incoming_)) : std::nullopt); });
  }

  void OnDone() override {
    loop_.Post([this] { delete this; });
  }

 private:
  EventLoop& loop_;
  grpc::CallbackServerContext& context_;
  const Receiver receiver_;
  AgentMessage incoming_;
  WriteQueue<CoordinatorMessage> write_queue_{
      [this](const CoordinatorMessage* message) { StartWrite(message); }};
};

class GrpcServer final : public CoordinatorServer, private proto::Coordinator::CallbackService {
 public:
  GrpcServer(EventLoop& loop, Options options)
      : loop_(loop),
        options_(std::move(options)),
        coordinator_(options_.coordinator, broker_, std::bind_front(&GrpcServer::Send, this),
                     Clock::now()) {}
  ~GrpcServer() override = default;

  absl::Status Serve() {
    RW_ASSIGN_OR_RETURN(local_listener_,
                        LocalListener::Create(loop_, SOCK_STREAM, [this](UniqueFd fd, pid_t) {
                          if (local_grpc_listener_->AcceptConnectedFd(fd.get()).ok()) fd.Release();
                        }));
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                               static_cast<int>(ToMilliseconds(kHandshakeTimeout)));
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);  // As on the other side.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // Each of thousands of connections keeps a buffer of this size. Leave TLS's frames large: below
    // 8 KiB, gRPC sends stray bytes after any write that is a whole number of them.
    builder.AddChannelArgument(GRPC_ARG_TCP_READ_CHUNK_SIZE, 1024);
    builder.RegisterService(static_cast<proto::Coordinator::CallbackService*>(this));
    builder.RegisterService(static_cast<proto::Broker::CallbackService*>(&rank_services_));
    builder.RegisterService(static_cast<proto::Supervision::CallbackService*>(&rank_services_));
    builder.RegisterService(static_cast<proto::Inspection::CallbackService*>(&rank_services_));
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(),
                                              local_grpc_listener_);
    if (options_.listener.valid())
      builder.experimental().AddPassiveListener(MutualTls(options_.identities),
                                                remote_grpc_listener_);
    server_ = builder.BuildAndStart();
    if (options_.coordinator.is_successor) {
      candidacy_.emplace(options_.own_id, options_.roster, options_.node_timeout,
                         std::bind_front(&GrpcServer::AskForVote, this), Clock::now());
    }
    if (options_.coordinator.nodes.max_nodes > 1) CheckSilences();
    return server_ ? absl::OkStatus() : absl::InternalError("cannot start the coordinator");
  }

  std::string target() const override { return "unix-abstract:" + local_listener_->name(); }

  CoordinatorClient& Connect(CoordinatorClient::Handlers handlers) override {
    return CoordinatorClient::Open(loop_, server_->InProcessChannel(UsualChannelArguments()),
                                   std::move(handlers));
  }

  void Open(const std::string& run_folder) override {
    run_folder_ = run_folder;
    coordinator_.SetRunFolder(run_folder);
    if (!options_.listener.valid()) return;
    const auto hand_over = [this](UniqueFd fd) {
      if (remote_grpc_listener_->AcceptConnectedFd(fd.get()).ok()) fd.Release();
    };
    acceptor_.emplace(loop_, options_.listener.get(),
                      PeerAcceptor::Handlers{
                          hand_over, std::bind_front(&Coordinator::TokenDiffered, &coordinator_),
                          options_.on_store_client});
  }

  void Close() override {
    acceptor_.reset();
    options_.listener.Reset();
    StopCoordinating();
    for (ServerCall* call : open_calls_) call->Break();
  }

  void WhenOtherNodesLeft(std::function<void()> done) override {
    on_other_nodes_left_ = std::move(done);
    CheckOtherNodesLeft();
  }

 private:
  grpc::ServerBidiReactor<AgentMessage, CoordinatorMessage>* Attach(
      grpc::CallbackServerContext* context) override {
    return new ServerCall(loop_, *context, std::bind_front(&GrpcServer::Receive, this));
  }

  grpc::ServerUnaryReactor* Announce(grpc::CallbackServerContext* context,
                                     const proto::Announcement* announcement,
                                     proto::AnnouncementReply*) override {
    loop_.Post([this, address = AddressOfPeer(context->peer()), copy = *announcement] {
      if (!address.empty()) OnAnnouncement(address, copy);
    });
    context->DefaultReactor()->Finish(grpc::Status::OK);
    return context->DefaultReactor();
  }

  // From then on this server only shows new launchers the way.
  void OnAnnouncement(const std::string& address, const proto::Announcement& announcement) {
    if (is_closed_ && !redirect_) return;
    const bool is_our_job = coordinator_.HearOfSuccessor(announcement, Clock::now());
    if (!is_our_job) return is_closed_ ? void() : ScheduleWakeUp();
    if (redirect_ && announcement.term() < redirect_->term()) return;
    redirect_.emplace().set_term(announcement.term());
    redirect_->mutable_redirect()->set_address(address);
    redirect_->mutable_redirect()->set_port(announcement.port());
    for (const auto& [node, call] : calls_) call->Send(*redirect_);
    StopCoordinating();
  }

  void StopCoordinating() {
    is_closed_ = true;
    calls_.clear();
    voters_.clear();
    candidacy_.reset();
    silence_check_.Cancel();
    wake_up_.Cancel();
    CheckOtherNodesLeft();
  }

  void Receive(ServerCall& call, std::optional<AgentMessage> message) {
    call.silence.Heard();
    if (!message) {
      Drop(call, "its agent's connection closed");
      return End(call, absl::CancelledError());
    }
    open_calls_.insert(&call);
    if (is_closed_) {
      if (!redirect_ || message->join().has_ballot())
        return End(call, absl::UnavailableError("it has closed"));
      if (message->has_join()) call.Send(*redirect_);
      return call.ReadNext();
    }
    // This node logs its own side.
    if (call.node != own_node())
      LogMessage(call.node ? absl::StrCat("from node ", *call.node) : "from a new node", *message);
    if (!std::exchange(call.was_admitted, true)) {
      if (const absl::Status refusal = OnJoin(call, message->join()); !refusal.ok())
        return End(call, refusal);
    } else if (message->body_case() == AgentMessage::BODY_NOT_SET) {
      SendOn(call, {});
    } else if (call.voter && candidacy_ && message->has_vote()) {
      candidacy_->AddVote(call.voter->ballot().id(), message->term());
    } else if (call.node && message->term() == term_) {
      coordinator_.Handle(*call.node, *std::move(message), Clock::now());
    }
    call.ReadNext();
    candidacy_ ? JudgeCandidacy() : ScheduleWakeUp();
  }

  void End(ServerCall& call, const absl::Status& status) {
    open_calls_.erase(&call);
    call.End(status);
  }

  absl::Status OnJoin(ServerCall& call, const proto::Join& join) {
    const proto::Ballot& ballot = join.ballot();
    const bool is_of_this_run =
        ballot.roster().run().job().run_id() == options_.coordinator.job.run_id();
    if (candidacy_ && join.has_ballot() && is_of_this_run) {
      if (const auto old = voters_.extract(ballot.id())) old.mapped()->voter.reset();
      voters_[ballot.id()] = &call;
      call.voter = join;
      candidacy_->Add(ballot, Clock::now());
      return absl::OkStatus();
    }
    if (candidacy_ || (join.has_ballot() && !(is_of_this_run && coordinator_.has_begun())))
      return absl::UnavailableError("it does not coordinate that job");
    if (join.has_ballot()) return absl::AbortedError("the job has gone on without this node");
    RW_ASSIGN_OR_RETURN(const int node, Admit(call, join));
    coordinator_.OnJoined(node, Clock::now());
    return absl::OkStatus();
  }

  absl::StatusOr<int> Admit(ServerCall& call, const proto::Join& join) {
    const std::string address = call.address();
    RW_ASSIGN_OR_RETURN(const int node, coordinator_.Admit(join, address));
    // The last of that number has been dismissed, and has yet to hang up.
    if (const auto old = calls_.extract(node)) old.mapped()->node.reset();
    calls_[node] = &call;
    call.node = node;
    CoordinatorMessage message;
    proto::Welcome& welcome = *message.mutable_welcome();
    welcome.set_node(node);
    welcome.set_member_id(coordinator_.IdOf(node));
    welcome.set_run_id(options_.coordinator.job.run_id());
    welcome.set_run_folder(run_folder_);
    welcome.set_own_address(address);
    welcome.set_node_timeout_ms(ToMilliseconds(options_.node_timeout));
    SendOn(call, std::move(message));
    return node;
  }

  void AskForVote(int id, int64_t term) {
    term_ = term;
    CoordinatorMessage message;
    message.set_vote_request(true);
    SendOn(*voters_.at(id), std::move(message));
  }

  void JudgeCandidacy() {
    const Candidacy::Outcome outcome = candidacy_->Judge(Clock::now());
    if (outcome == Candidacy::Outcome::kOpen) return;
    if (outcome == Candidacy::Outcome::kLost) return Close();
    const Candidacy won = *std::exchange(candidacy_, std::nullopt);
    coordinator_.Inherit(won.term(), options_.own_id, won.roster());
    std::map<int, int> last_attempts;
    for (const auto& [id, call] : std::exchange(voters_, {})) {
      const proto::Join join = *std::exchange(call->voter, std::nullopt);
      if (won.votes().contains(id) && StaysMember(won.roster(), id) && Admit(*call, join).ok()) {
        last_attempts[*call->node] = join.ballot().attempt();
      } else {
        call->Break();
      }
    }
    coordinator_.TakeOver(last_attempts, Clock::now());
    ScheduleWakeUp();
  }

  // From here on, whatever that agent still says is ignored.
  void Drop(ServerCall& call, const std::string& why) {
    if (is_closed_) return;
    if (const auto voter = std::exchange(call.voter, std::nullopt)) {
      voters_.erase(voter->ballot().id());
      candidacy_->Remove(voter->ballot().id());
    }
    const std::optional<int> node = std::exchange(call.node, std::nullopt);
    if (!node) return;
    LogInfo("node ", *node, " is gone: ", why);
    calls_.erase(*node);
    coordinator_.NodeLost(*node, why, Clock::now());
    ScheduleWakeUp();
    CheckOtherNodesLeft();
  }

  void Send(int node, CoordinatorMessage message) {
    if (is_closed_) return;
    if (node != own_node() || message.has_report())
      LogMessage(absl::StrCat("to node ", node), message);
    if (message.has_report()) return options_.on_report(std::move(*message.mutable_report()));
    if (const auto call = calls_.find(node); call != calls_.end())
      SendOn(*call->second, std::move(message));
  }

  void SendOn(ServerCall& call, CoordinatorMessage message) const {
    message.set_term(term_);
    call.Send(std::move(message));
  }

  void CheckSilences() {
    silence_check_ = loop_.After(kSilenceCheckInterval, [this] { CheckSilences(); });
    const TimePoint now = Clock::now();
    for (ServerCall* call : open_calls_) {
      const bool is_watched = call->voter ? call->voter->ballot().id() != options_.own_id
                                          : call->node && call->node != own_node();
      if (!is_watched || call->silence.Update(now) < options_.node_timeout) continue;
      call->Break();
      Drop(*call, absl::StrCat("its agent was silent for ",
                               FormatMilliseconds(ToMilliseconds(options_.node_timeout))));
    }
    if (candidacy_) JudgeCandidacy();
  }

  void CheckOtherNodesLeft() {
    if (on_other_nodes_left_ && calls_.size() == calls_.count(own_node()))
      std::exchange(on_other_nodes_left_, nullptr)();
  }

  int own_node() const { return options_.coordinator.nodes.own_node; }

  void ScheduleWakeUp() {
    const std::optional<TimePoint> deadline = coordinator_.NextDeadline();
    if (!deadline) return wake_up_.Cancel();
    wake_up_ = loop_.After(*deadline - Clock::now(), [this] {
      coordinator_.Advance(Clock::now());
      ScheduleWakeUp();
    });
  }

  EventLoop& loop_;
  Options options_;
  IdBroker broker_;
  Coordinator coordinator_;
  std::string run_folder_;
  std::set<ServerCall*> open_calls_;
  std::map<int, ServerCall*> calls_;   // Of the members, by node.
  std::map<int, ServerCall*> voters_;  // By id.
  std::optional<Candidacy> candidacy_;
  int64_t term_ = 0;
  bool is_closed_ = false;
  std::optional<CoordinatorMessage> redirect_;
  std::function<void()> on_other_nodes_left_;
  RankServices rank_services_{loop_, broker_, coordinator_};
  std::unique_ptr<grpc::experimental::PassiveListener> local_grpc_listener_;
  std::unique_ptr<grpc::experimental::PassiveListener> remote_grpc_listener_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<LocalListener> local_listener_;
  std::optional<PeerAcceptor> acceptor_;
  Subscription silence_check_;
  Subscription wake_up_;
};

}  // namespace

absl::StatusOr<CoordinatorServer*> CoordinatorServer::Start(EventLoop& loop, Options options) {
  auto host = std::make_unique<GrpcServer>(loop, std::move(options));
  RW_RETURN_IF_ERROR(host->Serve());
  return host.release();
}

}  // namespace rankwatch

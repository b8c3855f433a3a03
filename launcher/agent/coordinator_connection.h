#ifndef RANKWATCH_LAUNCHER_AGENT_COORDINATOR_CONNECTION_H_
#define RANKWATCH_LAUNCHER_AGENT_COORDINATOR_CONNECTION_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/agent/agent_context.h"
#include "launcher/agent/coordinator_search.h"
#include "launcher/election/voter.h"
#include "launcher/rpc/announcer.h"
#include "launcher/rpc/coordinator_server.h"
#include "launcher/rpc/heartbeat.h"
#include "launcher/rpc/relay_server.h"

namespace rankwatch {

// What all reports of the run have in common.
proto::Job DescribeJob(const AgentContext& context);

// The agent's way to the coordinator. It hosts one, or finds it and keeps checking that it is
// there. If it is lost, this goes through the candidates for its successor.
class CoordinatorConnection {
 public:
  // They run on the loop.
  struct Handlers {
    // This node hosts the coordinator. Call JoinAsHost once the run has a folder.
    std::function<void()> on_hosting;
    std::function<void(proto::CoordinatorMessage)> on_message;
    // The coordinator is lost, and a successor's Welcome or on_lost will follow.
    std::function<void(const std::string& why)> on_election;
    // The job is running elsewhere already, and another Welcome or on_lost will follow.
    std::function<void()> on_redirect;
    std::function<void(UniqueFd)> on_store_client;
    // Nothing more will come. Before a Welcome, this is why the node cannot join.
    std::function<void(const std::string& why)> on_lost;
  };

  // `context` must outlive this, which must last as long as the process.
  CoordinatorConnection(const AgentContext& context, Handlers handlers)
      : context_(context), handlers_(std::move(handlers)) {}

  absl::Status Start();
  void JoinAsHost(const std::string& run_folder);

  // Never blocks. Does nothing without a coordinator.
  void Send(proto::AgentMessage message);

  // For ranks and commands. Known from on_hosting's end, or from the Welcome.
  std::string target() const;

  // The interface that Gloo should use to reach a peer at this address, where it would not find
  // that by itself; else empty.
  std::string InterfaceForGloo(const std::string& master_addr) const;

  // At which it was dialled; empty on its own node.
  std::string address() const { return host_ == nullptr ? address_ : ""; }
  // By which the other launchers know this one. Empty outside a cluster.
  std::vector<Credentials> identities() const {
    return dialled_as_.name.empty() ? hosted_as_ : std::vector{dialled_as_};
  }
  bool is_coordinator() const { return host_ != nullptr; }
  // Whether this process has the port at which the launchers meet.
  bool has_first_port() const { return has_first_port_; }
  // Empty until there is a roster.
  const proto::RunState& run() const { return voter_.roster().run(); }
  bool can_be_replaced() const { return voter_.CanElect(); }
  // After on_lost; empty if no successor was called for.
  std::string why_no_successor() const { return why_no_successor_; }

  // Leads to on_lost, and nothing more is sent.
  void HangUp();
  // This launcher is ending, so it takes part in no election.
  void Resign();

  // Removes the token that this node has left in the log folder. Blocks, briefly.
  void WithdrawToken();

  // After on_lost or on_election: tells the ranks that link the runtime.
  void CutOffRanks();

  // Calls `done` once no other node depends on this process.
  void WhenSafeToExit(std::function<void()> done);

 private:
  absl::Status Host(UniqueFd listener, std::vector<Credentials> identities);
  absl::Status StartServer(CoordinatorServer::Options options);
  void OpenStandby();
  void OnWelcome(const proto::CoordinatorMessage& message);
  void FollowRedirect(const proto::Endpoint& endpoint);
  void OnCoordinatorLost();
  void TryNextCandidate();
  void Stand();
  void Announce(int64_t term);
  Duration NodeTimeout() const;
  void Connect(const proto::Endpoint& endpoint, bool with_ballot);
  void Dial(const std::string& address, const Credentials& credentials);
  CoordinatorClient::Handlers LinkHandlers();
  proto::AgentMessage MakeJoin(const std::string& dialled_address) const;
  void OnMessage(proto::CoordinatorMessage message);
  void OnEnded(const absl::Status& status);
  void StartHeartbeat();

  const AgentContext& context_;
  const Handlers handlers_;
  Credentials credentials_;
  std::optional<CoordinatorSearch> search_;  // In a cluster.
  std::vector<Credentials> hosted_as_;
  CoordinatorServer* host_ = nullptr;
  RelayServer* relay_ = nullptr;
  CoordinatorClient* link_ = nullptr;
  std::shared_ptr<grpc::Channel> channel_;
  std::string address_;  // The last that was dialled, as are the next two.
  int port_ = 0;
  Credentials dialled_as_;
  std::string own_address_;  // As the first coordinator that it reached saw it.
  std::optional<proto::Welcome> welcome_;
  std::optional<Heartbeat> heartbeat_;
  bool timed_out_ = false;
  TimePoint last_heard_ = Clock::now();

  Voter voter_;
  UniqueFd standby_;  // Those who come here wait, unanswered, until this node stands.
  bool has_first_port_ = false;
  bool has_resigned_ = false;
  std::optional<std::string> why_electing_;
  std::string why_no_successor_;
  std::optional<proto::Endpoint> redirect_;
  RelayServer* lost_relay_ = nullptr;
  std::optional<Announcer> announcer_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_COORDINATOR_CONNECTION_H_

#include "launcher/rpc/coordinator_server.h"

#include <string>
#include <utility>

#include "base/version.h"
#include "gtest/gtest.h"
#include "launcher/host/network.h"

namespace rankwatch {
namespace {

// One joins for each size up to that of the buffer which gRPC encrypts into.
constexpr int kNodes = 8 << 10;

proto::AgentMessage MakeJoin(int node) {
  proto::AgentMessage message;
  proto::Join& join = *message.mutable_join();
  join.set_protocol_version(kProtocolVersion);
  join.set_launcher_version(kVersion);
  join.set_node(node);
  join.set_ranks(1);
  join.set_min_nodes(kNodes);
  join.set_max_nodes(kNodes);
  return message;
}

// Joins and leaves again. Returns the welcome's run folder, or why the call ended without one.
absl::StatusOr<std::string> AskForRunFolder(int node, EventLoop& loop,
                                            const std::shared_ptr<grpc::Channel>& channel) {
  absl::StatusOr<std::string> folder;
  CoordinatorClient* client = nullptr;
  const auto on_message = [&](const proto::CoordinatorMessage& message) {
    if (!message.has_welcome()) return;
    folder = message.welcome().run_folder();
    client->Cancel();
  };
  const auto on_ended = [&](const absl::Status& status) {
    if (!folder.ok()) folder = status;
    loop.Quit();
  };
  client = &CoordinatorClient::Open(loop, channel, {on_message, on_ended});
  client->Send(MakeJoin(node));
  const Subscription deadline = loop.After(10s, [&] { client->Cancel(); });
  loop.Run();
  return folder;
}

TEST(CoordinatorServerTest, MessagesOfEverySizeArriveOverTls) {
  // The server lasts as long as the process, and so must its loop.
  static EventLoop& loop = *EventLoop::Create().value().release();
  const Credentials credentials = DeriveCredentials("a token for this test").value();
  UniqueFd listener = ListenOn(0).value();
  const auto channel = OpenChannel(TargetOf("127.0.0.1", PortOf(listener.get())), &credentials);
  static CoordinatorServer& server =
      *CoordinatorServer::Start(
           loop, {.coordinator = {.nodes = {.min_nodes = kNodes, .max_nodes = kNodes}},
                  .node_timeout = 1h,
                  .listener = std::move(listener),
                  .identities = {credentials}})
           .value();
  for (int node = 1; node < kNodes; ++node) {
    const std::string folder(node, 'x');
    server.Open(folder);
    const absl::StatusOr<std::string> received = AskForRunFolder(node, loop, channel);
    ASSERT_TRUE(received.ok()) << folder.size() << " bytes: " << received.status();
    ASSERT_EQ(*received, folder);
  }
}

}  // namespace
}  // namespace rankwatch

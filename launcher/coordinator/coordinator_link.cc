#include "launcher/coordinator/coordinator_link.h"

#include <grpcpp/grpcpp.h>

#include <utility>

#include "launcher/coordinator/outbox.h"
#include "proto/services.grpc.pb.h"

namespace rankwatch {
namespace {

using proto::AgentMessage;
using proto::CoordinatorMessage;

// The agent's side of Attach.
class ClientCall final : public CoordinatorLink,
                         public grpc::ClientBidiReactor<AgentMessage, CoordinatorMessage> {
 public:
  ClientCall(EventLoop& loop, const std::shared_ptr<grpc::Channel>& channel, Handlers handlers)
      : loop_(loop), handlers_(std::move(handlers)), stub_(proto::Coordinator::NewStub(channel)) {
    stub_->async()->Attach(&context_, this);
    AddHold();  // Keeps Send legal for good; a failure shows as a failed read.
    StartRead(&incoming_);
    StartCall();
  }

  void Send(AgentMessage message) override {
    if (const AgentMessage* first = outbox_.Push(std::move(message))) StartWrite(first);
  }

  void OnWriteDone(bool ok) override {
    if (const AgentMessage* next = ok ? outbox_.Pop() : nullptr) StartWrite(next);
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      return loop_.Post(handlers_.on_lost);
    }
    loop_.Post([this, message = std::move(incoming_)] { handlers_.on_message(message); });
    StartRead(&incoming_);
  }

 private:
  EventLoop& loop_;
  const Handlers handlers_;
  const std::unique_ptr<proto::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
  CoordinatorMessage incoming_;
  Outbox<AgentMessage> outbox_;
};

}  // namespace

CoordinatorLink& CoordinatorLink::Open(EventLoop& loop, const std::string& target,
                                       Handlers handlers) {
  const auto connect = [&](const grpc::ChannelArguments& arguments) {
    return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  };
  return Open(loop, connect, std::move(handlers));
}

CoordinatorLink& CoordinatorLink::Open(EventLoop& loop, const MakeChannel& make_channel,
                                       Handlers handlers) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // Clusters often set http_proxy.
  return *new ClientCall(loop, make_channel(arguments), std::move(handlers));
}

}  // namespace rankwatch

#include "launcher/coordinator/coordinator_host.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>
#include <sys/socket.h>

#include <list>
#include <map>
#include <optional>
#include <utility>

#include "base/local_socket.h"
#include "base/status_macros.h"
#include "launcher/coordinator/outbox.h"
#include "proto/services.grpc.pb.h"

namespace rankwatch {
namespace {

using proto::AgentMessage;
using proto::CoordinatorMessage;

// The evidence of a node with thousands of ranks is the largest.
constexpr int kMaxMessageBytes = 1 << 30;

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

// The coordinator's side of Attach. Apart from gRPC's reactions, it is used on the loop alone.
class ServerCall final : public grpc::ServerBidiReactor<AgentMessage, CoordinatorMessage> {
 public:
  using Receiver = std::function<void(ServerCall&, const AgentMessage&)>;

  ServerCall(EventLoop& loop, Receiver receiver) : loop_(loop), receiver_(std::move(receiver)) {
    StartRead(&incoming_);
  }

  // Set once the caller has joined.
  std::optional<int> node;

  void Send(const CoordinatorMessage& message) {
    if (const CoordinatorMessage* first = outbox_.Push(message)) StartWrite(first);
  }

  void ReadNext() { StartRead(&incoming_); }

  void OnWriteDone(bool ok) override {
    if (const CoordinatorMessage* next = ok ? outbox_.Pop() : nullptr) StartWrite(next);
  }

  void OnReadDone(bool ok) override {
    loop_.Post([this, ok] {
      if (ok) {
        receiver_(*this, incoming_);
      } else if (!node) {
        Finish(grpc::Status::CANCELLED);  // A joined call stays, since the coordinator may send.
      }
    });
  }

  void OnDone() override { delete this; }

 private:
  EventLoop& loop_;
  const Receiver receiver_;
  AgentMessage incoming_;
  Outbox<CoordinatorMessage> outbox_;
};

class GrpcHost final : public CoordinatorHost,
                       private proto::Coordinator::CallbackService,
                       private proto::Broker::CallbackService {
 public:
  GrpcHost(EventLoop& loop, Coordinator::Options options)
      : loop_(loop),
        node_count_(options.node_count),
        coordinator_(std::move(options), broker_,
                     [this](int node, const CoordinatorMessage& message) {
                       calls_.at(node)->Send(message);
                     }) {}
  ~GrpcHost() override = default;

  absl::Status Serve() {
    RW_ASSIGN_OR_RETURN(listener_,
                        LocalListener::Create(loop_, SOCK_STREAM, [this](UniqueFd fd, pid_t) {
                          if (door_->AcceptConnectedFd(fd.get()).ok()) fd.Release();
                        }));
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.RegisterService(static_cast<proto::Coordinator::CallbackService*>(this));
    builder.RegisterService(static_cast<proto::Broker::CallbackService*>(this));
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), door_);
    server_ = builder.BuildAndStart();
    return server_ ? absl::OkStatus() : absl::InternalError("cannot start the coordinator");
  }

  std::string target() const override { return "unix-abstract:" + listener_->name(); }

  CoordinatorLink& Connect(CoordinatorLink::Handlers handlers) override {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
    return links_.emplace_back(loop_, server_->InProcessChannel(arguments), std::move(handlers));
  }

 private:
  grpc::ServerBidiReactor<AgentMessage, CoordinatorMessage>* Attach(
      grpc::CallbackServerContext*) override {
    return new ServerCall(loop_, std::bind_front(&GrpcHost::Receive, this));
  }

  void Receive(ServerCall& call, const AgentMessage& message) {
    if (!call.node) {
      const int node = message.join().node();
      if (!message.has_join() || node < 0 || node >= node_count_ ||
          !calls_.emplace(node, &call).second) {
        return call.Finish({grpc::FAILED_PRECONDITION, "this job has no place for that node"});
      }
      call.node = node;
    }
    coordinator_.Handle(*call.node, message);
    call.ReadNext();
  }

  grpc::ServerUnaryReactor* ExchangeId(grpc::CallbackServerContext* context,
                                       const proto::ExchangeIdRequest* request,
                                       proto::ExchangeIdResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    loop_.Post([this, reactor, request, response] {
      // A copy, since the reply may end the call and free the original.
      broker_.Exchange(proto::ExchangeIdRequest(*request), Clock::now(),
                       [reactor, response](const absl::StatusOr<std::string>& id) {
                         if (id.ok()) response->set_id(*id);
                         reactor->Finish({static_cast<grpc::StatusCode>(id.status().code()),
                                          std::string(id.status().message())});
                       });
      ScheduleExpiry();
    });
    return reactor;
  }

  void ScheduleExpiry() {
    const std::optional<TimePoint> deadline = broker_.NextDeadline();
    if (!deadline) return;
    expiry_ = loop_.After(*deadline - Clock::now(), [this] {
      broker_.Expire(Clock::now());
      ScheduleExpiry();
    });
  }

  EventLoop& loop_;
  const int node_count_;
  IdBroker broker_;
  Coordinator coordinator_;
  std::map<int, ServerCall*> calls_;
  Subscription expiry_;
  std::unique_ptr<grpc::experimental::PassiveListener> door_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<LocalListener> listener_;
  std::list<ClientCall> links_;
};

}  // namespace

absl::StatusOr<CoordinatorHost*> CoordinatorHost::Start(EventLoop& loop,
                                                        Coordinator::Options options) {
  auto host = std::make_unique<GrpcHost>(loop, std::move(options));
  RW_RETURN_IF_ERROR(host->Serve());
  return host.release();
}

}  // namespace rankwatch

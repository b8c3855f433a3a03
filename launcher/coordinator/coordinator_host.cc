#include "launcher/coordinator/coordinator_host.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>
#include <sys/socket.h>

#include <map>
#include <optional>
#include <utility>

#include "base/local_socket.h"
#include "base/status_macros.h"
#include "launcher/coordinator/outbox.h"
#include "launcher/coordinator/rank_services.h"

namespace rankwatch {
namespace {

using proto::AgentMessage;
using proto::CoordinatorMessage;

// The coordinator's side of Attach. Apart from gRPC's reactions, it is used on the loop alone.
class ServerCall final : public grpc::ServerBidiReactor<AgentMessage, CoordinatorMessage> {
 public:
  using Receiver = std::function<void(ServerCall&, const AgentMessage&)>;

  ServerCall(EventLoop& loop, Receiver receiver, std::function<void(int node)> on_lost)
      : loop_(loop), receiver_(std::move(receiver)), on_lost_(std::move(on_lost)) {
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
      } else if (node) {
        on_lost_(*node);  // The call stays, since the coordinator may still send.
      } else {
        Finish(grpc::Status::CANCELLED);
      }
    });
  }

  void OnDone() override { delete this; }

 private:
  EventLoop& loop_;
  const Receiver receiver_;
  const std::function<void(int)> on_lost_;
  AgentMessage incoming_;
  Outbox<CoordinatorMessage> outbox_;
};

class GrpcHost final : public CoordinatorHost, private proto::Coordinator::CallbackService {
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
    builder.RegisterService(static_cast<proto::Broker::CallbackService*>(&rank_services_));
    builder.RegisterService(static_cast<proto::Supervision::CallbackService*>(&rank_services_));
    builder.RegisterService(static_cast<proto::Inspection::CallbackService*>(&rank_services_));
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), door_);
    server_ = builder.BuildAndStart();
    return server_ ? absl::OkStatus() : absl::InternalError("cannot start the coordinator");
  }

  std::string target() const override { return "unix-abstract:" + listener_->name(); }

  CoordinatorLink& Connect(CoordinatorLink::Handlers handlers) override {
    const auto connect = [this](const auto& arguments) {
      return server_->InProcessChannel(arguments);
    };
    return CoordinatorLink::Open(loop_, connect, std::move(handlers));
  }

 private:
  grpc::ServerBidiReactor<AgentMessage, CoordinatorMessage>* Attach(
      grpc::CallbackServerContext*) override {
    return new ServerCall(loop_, std::bind_front(&GrpcHost::Receive, this),
                          [this](int node) { coordinator_.NodeLost(node); });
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

  EventLoop& loop_;
  const int node_count_;
  IdBroker broker_;
  Coordinator coordinator_;
  std::map<int, ServerCall*> calls_;
  RankServices rank_services_{loop_, broker_, coordinator_};
  std::unique_ptr<grpc::experimental::PassiveListener> door_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<LocalListener> listener_;
};

}  // namespace

absl::StatusOr<CoordinatorHost*> CoordinatorHost::Start(EventLoop& loop,
                                                        Coordinator::Options options) {
  auto host = std::make_unique<GrpcHost>(loop, std::move(options));
  RW_RETURN_IF_ERROR(host->Serve());
  return host.release();
}

}  // namespace rankwatch

#ifndef RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_LINK_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_LINK_H_

#include <functional>
#include <memory>
#include <string>

#include "base/event_loop.h"
#include "proto/control.pb.h"

namespace grpc {
class Channel;
class ChannelArguments;
}  // namespace grpc

namespace rankwatch {

// The evidence of a node with thousands of ranks is the largest.
inline constexpr int kMaxMessageBytes = 1 << 30;

// An agent's end of its call to the coordinator. It lasts as long as the process: shutting gRPC
// down would only delay the exit.
class CoordinatorLink {
 public:
  // They run on the loop.
  struct Handlers {
    std::function<void(const proto::CoordinatorMessage&)> on_message;
    std::function<void()> on_lost;
  };
  using MakeChannel = std::function<std::shared_ptr<grpc::Channel>(const grpc::ChannelArguments&)>;

  static CoordinatorLink& Open(EventLoop& loop, const std::string& target, Handlers handlers);
  static CoordinatorLink& Open(EventLoop& loop, const MakeChannel& make_channel, Handlers handlers);

  // Never blocks.
  virtual void Send(proto::AgentMessage message) = 0;

 protected:
  virtual ~CoordinatorLink() = default;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_LINK_H_

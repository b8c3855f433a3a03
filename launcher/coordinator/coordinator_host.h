#ifndef RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_HOST_H_
#define RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_HOST_H_

#include <string>

#include "absl/status/statusor.h"
#include "base/event_loop.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/coordinator/coordinator_link.h"

namespace rankwatch {

// Serves the coordinator and the id broker over gRPC. Their state machines and all handlers run on
// the loop. It opens no TCP port: ranks come through a LocalListener, which admits no other user.
//
// It lasts as long as the process: shutting gRPC down would only delay the exit.
class CoordinatorHost {
 public:
  static absl::StatusOr<CoordinatorHost*> Start(EventLoop& loop, Coordinator::Options options);

  // The gRPC target for ranks and emulated nodes.
  virtual std::string target() const = 0;

  // Opens a call from this process.
  virtual CoordinatorLink& Connect(CoordinatorLink::Handlers handlers) = 0;

 protected:
  virtual ~CoordinatorHost() = default;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_COORDINATOR_COORDINATOR_HOST_H_

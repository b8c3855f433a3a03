#ifndef RANKWATCH_COLLECTIVES_HOST_TRANSPORT_H_
#define RANKWATCH_COLLECTIVES_HOST_TRANSPORT_H_

#include <memory>
#include <utility>

#include "collectives/backend.h"

namespace rankwatch {

// The base of the transports that a CPU thread drives: the stream's, or else the caller's own,
// which saves two context switches.
class HostTransport : public Transport, public std::enable_shared_from_this<HostTransport> {
 public:
  absl::Status Submit(Request request, Stream* stream) final;

 protected:
  explicit HostTransport(std::shared_ptr<Group> group) : group_(std::move(group)) {}
  Group& group() const { return *group_; }

 private:
  // Called for one request at a time. Returns false if the halt was raised.
  virtual bool Run(const Request& request) = 0;

  void RunInTurn(uint64_t ticket, const Request& request);

  const std::shared_ptr<Group> group_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_HOST_TRANSPORT_H_

#include "collectives/host_transport.h"

#include "base/polling.h"

namespace rankwatch {

absl::Status HostTransport::Submit(Request request, Stream* stream) {
  const uint64_t ticket = group_->calls.Issue(request.call);
  if (stream == nullptr) {
    RunInTurn(ticket, request);
    return absl::OkStatus();
  }
  return stream->Enqueue([self = shared_from_this(), ticket, request = std::move(request)] {
    self->RunInTurn(ticket, request);
  });
}

void HostTransport::RunInTurn(uint64_t ticket, const Request& request) {
  // An earlier call may be on another stream. Its timeout ends this wait too.
  if (group_->calls.finished() != ticket) {
    for (const Backoff backoff; group_->calls.finished() != ticket; backoff.Pause()) {
      if (group_->halt->raised()) return;
    }
  }
  if (Run(request)) group_->calls.FinishOldest();
}

}  // namespace rankwatch

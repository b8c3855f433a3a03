#include "launcher/coordinator/abort_broadcast.h"

#include <utility>

namespace rankwatch {

bool AbortBroadcast::AddFailure(const proto::Failure& failure) {
  if (failure_ && (!failure_->echo() || failure.echo())) return false;
  failure_ = failure;
  return true;
}

bool AbortBroadcast::Listen(int rank, Reply reply) {
  if (!listeners_.emplace(rank, std::move(reply)).second) return false;
  if (released_.contains(rank)) StopListening(rank);
  return true;
}

void AbortBroadcast::StopListening(int rank) {
  if (const auto listener = listeners_.extract(rank)) {
    listener.mapped()(failure_ ? failure_->cause() : "the attempt is over");
  }
}

void AbortBroadcast::Release(int first_rank, int count) {
  for (int rank = first_rank; rank < first_rank + count; ++rank) {
    released_.insert(rank);
    StopListening(rank);
  }
}

}  // namespace rankwatch

#include "collectives/shm/rounds.h"

namespace rankwatch {
namespace {

constexpr size_t kCacheLine = 64;
// Not a multiple of the page size, so that equal offsets in the outboxes use different cache sets.
constexpr size_t kStride = Rounds::kOutboxBytes + 6 * kCacheLine;

}  // namespace

size_t Rounds::MemoryNeeded(int members) { return sizeof(Bell) + 2 * members * kStride; }

Rounds::Rounds(std::byte* memory, Group& group, Patience patience)
    : memory_(memory + sizeof(Bell)),
      bell_(*reinterpret_cast<Bell*>(memory)),
      group_(group),
      patience_(patience) {}

Rounds::Header& Rounds::HeaderOf(int member, uint64_t round) const {
  return *reinterpret_cast<Header*>(memory_ + (2 * member + round % 2) * kStride);
}

void Rounds::Begin(const Call& call, size_t bytes) {
  call_ = call;
  data_offset_ = sizeof(Header) + bytes <= kCacheLine ? sizeof(Header) : 2 * kCacheLine;
}

bool Rounds::Exchange() {
  if (group_.halt->raised()) return false;
  Header& own = HeaderOf(group_.rank, ++round_);
  own.call = call_;
  own.round = round_;

  int arrived = 0;
  const auto all_arrived = [&, size = group_.size()] {
    while (arrived < size && HeaderOf(arrived, round_).round == round_) ++arrived;
    return arrived == size;
  };
  // Only the last to arrive rings, so that nobody wakes up just to sleep again.
  if (all_arrived()) {
    bell_.Ring();
  } else if (!bell_.Await(patience_, all_arrived)) {
    return false;
  }

  for (int member = 0; member < group_.size(); ++member) {
    if (HeaderOf(member, round_).call == call_) continue;
    RaiseMismatch();
    return false;
  }
  return true;
}

void Rounds::RaiseMismatch() const {
  CallTracker::Disagreement disagreement = {.sequence = group_.calls.Oldest()->sequence};
  for (int member = 0; member < group_.size(); ++member) {
    disagreement.calls[member] = HeaderOf(member, round_).call;
  }
  group_.calls.SetDisagreement(std::move(disagreement));
  group_.halt->Raise(FailureKind::kMismatch, "the ranks made different calls").IgnoreError();
}

}  // namespace rankwatch

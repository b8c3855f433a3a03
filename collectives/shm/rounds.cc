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

std::byte* Rounds::DataOf(int member, uint64_t round) const {
  if (is_small_) return reinterpret_cast<std::byte*>(&HeaderOf(member, round) + 1);
  // A pair trades two outboxes, so that each member writes the lines that it has just read and that
  // are in its cache. That is 1.6 times as fast as fetching its own back from the other core.
  Header& header = group_.size() == 2 ? HeaderOf(0, member + round) : HeaderOf(member, round);
  return reinterpret_cast<std::byte*>(&header) + 2 * kCacheLine;
}

void Rounds::Begin(const Call& call, size_t bytes) {
  call_ = call;
  is_small_ = sizeof(Header) + bytes <= kCacheLine;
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

#include "collectives/shm/mailboxes.h"

#include <algorithm>
#include <atomic>

namespace rankwatch {
namespace {

constexpr size_t kCells = 4;
constexpr size_t kCellBytes = size_t{32} << 10;

}  // namespace

struct Mailboxes::Ring {
  struct Cell {
    Call call;
    alignas(64) std::byte data[kCellBytes];
  };
  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> read;
  alignas(128) Cell cells[kCells];
};

size_t Mailboxes::MemoryNeeded(int members) {
  return members * (sizeof(Bell) + members * sizeof(Ring));
}

Mailboxes::Ring& Mailboxes::RingOf(int sender, int receiver) const {
  return reinterpret_cast<Ring*>(&BellOf(group_.size()))[sender * group_.size() + receiver];
}

bool Mailboxes::Run(const Request& request) {
  const Call& call = request.call;
  const Ring& out = RingOf(group_.rank, call.root);
  const Ring& in = RingOf(call.source, group_.rank);
  const size_t end = std::max<size_t>(request.bytes(), 1);  // An empty message takes a cell too.
  size_t sent = call.sends() ? 0 : end;
  size_t received = call.receives() ? 0 : end;
  if (call.receives()) ++messages_from_[call.source];
  const auto can_send = [&] { return sent < end && out.written - out.read < kCells; };
  const auto can_receive = [&] { return received < end && in.read < in.written; };

  while (sent < end || received < end) {
    if (group_.halt->raised() ||
        !BellOf(group_.rank).Await(patience_, [&] { return can_send() || can_receive(); })) {
      return false;
    }
    if (can_send()) {
      SendCell(request, sent);
      sent += kCellBytes;
    }
    if (can_receive()) {
      if (!ReceiveCell(request, received)) return false;
      received += kCellBytes;
    }
  }
  return true;
}

void Mailboxes::SendCell(const Request& request, size_t offset) {
  const int receiver = request.call.root;
  Ring& ring = RingOf(group_.rank, receiver);
  Ring::Cell& cell = ring.cells[ring.written % kCells];
  cell.call = request.call;
  std::copy_n(static_cast<const std::byte*>(request.input) + offset,
              std::min(request.bytes() - offset, kCellBytes), cell.data);
  ++ring.written;
  BellOf(receiver).Ring();
}

bool Mailboxes::ReceiveCell(const Request& request, size_t offset) {
  const int sender = request.call.source;
  Ring& ring = RingOf(sender, group_.rank);
  const Ring::Cell& cell = ring.cells[ring.read % kCells];
  if (cell.call.type != request.call.type || cell.call.count != request.call.count) {
    group_.calls.SetDisagreement(
        {messages_from_[sender], {{sender, cell.call}, {group_.rank, request.call}}});
    group_.halt->Raise(FailureKind::kMismatch, "a send and its receive differ").IgnoreError();
    return false;
  }
  std::copy_n(cell.data, std::min(request.bytes() - offset, kCellBytes),
              static_cast<std::byte*>(request.output) + offset);
  ++ring.read;
  BellOf(sender).Ring();
  return true;
}

}  // namespace rankwatch

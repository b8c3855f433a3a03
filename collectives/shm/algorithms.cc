#include "collectives/shm/algorithms.h"

#include <algorithm>
#include <cstring>

#include "collectives/reduce/reduce.h"

namespace rankwatch {
namespace {

constexpr size_t kCacheLine = 64;
// Up to this many bytes from all members together, a second round costs more than reading them all.
constexpr size_t kDirectBytes = size_t{32} << 10;

const std::byte* InputOf(const Request& request) {
  return static_cast<const std::byte*>(request.input);
}
std::byte* OutputOf(const Request& request) { return static_cast<std::byte*>(request.output); }

// How much of `total` lies in the `limit` bytes from `offset` on.
size_t Clip(size_t total, size_t offset, size_t limit) {
  return offset < total ? std::min(total - offset, limit) : 0;
}

// Touches neither pointer if there is nothing to do.
void Copy(std::byte* to, size_t to_offset, const std::byte* from, size_t from_offset,
          size_t bytes) {
  if (bytes > 0 && to + to_offset != from + from_offset) {
    std::memcpy(to + to_offset, from + from_offset, bytes);
  }
}

}  // namespace

bool Algorithms::Run(const Request& request) {
  switch (request.call.operation) {
    case Operation::kAllReduce:
    case Operation::kReduce:
      // Two members move the same bytes either way.
      return size_ <= 2 || request.bytes() * size_ <= kDirectBytes ? ReduceDirectly(request)
                                                                   : ReduceInPieces(request);
    case Operation::kAllGather:
    case Operation::kAllGatherUnequal:
      return AllGather(request);
    case Operation::kReduceScatter:
    case Operation::kAllToAll:
      return Scatter(request);
    default:
      return Broadcast(request);  // A barrier is one of no bytes.
  }
}

// Everyone who wants the result reads all inputs.
bool Algorithms::ReduceDirectly(const Request& request) {
  const size_t total = request.bytes();
  rounds_.Begin(request.call, total);
  for (size_t offset = 0; offset == 0 || offset < total; offset += chunk_bytes_) {
    const size_t bytes = Clip(total, offset, chunk_bytes_);
    Copy(rounds_.outbox(), 0, InputOf(request), offset, bytes);
    if (!rounds_.Exchange()) return false;
    if (request.output != nullptr) {
      Combine(request.call, InputOf(request) + offset, 0, bytes, OutputOf(request) + offset);
    }
  }
  return true;
}

// Each member reduces one piece of a chunk and shares the result. The two steps overlap: a member's
// own piece of its outbox, which would be empty, carries its result for the chunk before.
bool Algorithms::ReduceInPieces(const Request& request) {
  const size_t total = request.bytes();
  const size_t piece = PieceBytes((total + size_ - 1) / size_);
  const size_t chunk = piece * size_;
  const size_t own = rank_ * piece;
  rounds_.Begin(request.call, chunk);
  for (size_t start = 0; start < total + chunk; start += chunk) {
    for (size_t at = 0; at < chunk; at += piece) {
      if (at == own) continue;
      Copy(rounds_.outbox(), at, InputOf(request), start + at, Clip(total, start + at, piece));
    }
    if (!rounds_.Exchange()) return false;
    for (int member = 0; start > 0 && request.output != nullptr && member < size_; ++member) {
      const size_t at = member * piece;
      const size_t target = start - chunk + at;
      Copy(OutputOf(request), target, rounds_.from(member), at, Clip(total, target, piece));
    }
    if (const size_t bytes = Clip(total, start + own, piece); bytes > 0) {
      Combine(request.call, InputOf(request) + start + own, own, bytes, rounds_.outbox() + own);
    }
  }
  return true;
}

bool Algorithms::Broadcast(const Request& request) {
  const size_t total = request.bytes();
  const int root = request.call.root;
  rounds_.Begin(request.call, total);
  for (size_t offset = 0; offset == 0 || offset < total; offset += chunk_bytes_) {
    const size_t bytes = Clip(total, offset, chunk_bytes_);
    if (rank_ == root) Copy(rounds_.outbox(), 0, InputOf(request), offset, bytes);
    if (!rounds_.Exchange()) return false;
    const std::byte* source = rank_ == root ? InputOf(request) + offset : rounds_.from(root);
    Copy(OutputOf(request), offset, source, 0, bytes);
  }
  return true;
}

bool Algorithms::AllGather(const Request& request) {
  const auto part_of = [&](int member) {
    return request.counts.empty() ? request.bytes()
                                  : request.counts[member] * SizeOf(request.call.type);
  };
  size_t longest = 0;
  for (int member = 0; member < size_; ++member) longest = std::max(longest, part_of(member));
  rounds_.Begin(request.call, longest);
  for (size_t offset = 0; offset == 0 || offset < longest; offset += chunk_bytes_) {
    Copy(rounds_.outbox(), 0, InputOf(request), offset, Clip(part_of(rank_), offset, chunk_bytes_));
    if (!rounds_.Exchange()) return false;
    size_t start = 0;
    for (int member = 0; member < size_; start += part_of(member++)) {
      const bool is_own = member == rank_;
      Copy(OutputOf(request), start + offset, is_own ? InputOf(request) : rounds_.from(member),
           is_own ? offset : 0, Clip(part_of(member), offset, chunk_bytes_));
    }
  }
  return true;
}

// Each member gets its part of every input, and either reduces those or keeps them all.
bool Algorithms::Scatter(const Request& request) {
  const size_t part = request.bytes();
  const size_t piece = PieceBytes(part);
  const size_t own = rank_ * piece;
  rounds_.Begin(request.call, piece * size_);
  for (size_t offset = 0; offset == 0 || offset < part; offset += piece) {
    const size_t bytes = Clip(part, offset, piece);
    for (int member = 0; member < size_; ++member) {
      if (member == rank_) continue;
      Copy(rounds_.outbox(), member * piece, InputOf(request), member * part + offset, bytes);
    }
    if (!rounds_.Exchange()) return false;
    if (bytes == 0) break;
    const std::byte* kept = InputOf(request) + rank_ * part + offset;
    if (request.call.operation == Operation::kReduceScatter) {
      Combine(request.call, kept, own, bytes, OutputOf(request) + offset);
      continue;
    }
    for (int member = 0; member < size_; ++member) {
      Copy(OutputOf(request), member * part + offset,
           member == rank_ ? kept : rounds_.from(member) + own, 0, bytes);
    }
  }
  return true;
}

// Whole cache lines, so that no element is cut and no line has two readers.
size_t Algorithms::PieceBytes(size_t wanted) const {
  const size_t lines =
      std::min((wanted + kCacheLine - 1) / kCacheLine, chunk_bytes_ / size_ / kCacheLine);
  return std::max<size_t>(lines, 1) * kCacheLine;
}

void Algorithms::Combine(const Call& call, const std::byte* own, size_t offset, size_t bytes,
                         std::byte* output) {
  for (int member = 0; member < size_; ++member) inputs_[member] = rounds_.from(member) + offset;
  inputs_[rank_] = own;
  Reduce(
      {output, inputs_.data(), size_, bytes / SizeOf(call.type), call.type, call.reduction, size_});
}

}  // namespace rankwatch

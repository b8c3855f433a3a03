#include "collectives/request_check.h"

#include <cstdint>
#include <numeric>
#include <optional>

#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

using enum Operation;

// Beyond any memory, and small enough that no size computed from it overflows.
constexpr uint64_t kMaxCount = uint64_t{1} << 40;

// In bytes.
struct Extents {
  size_t input;
  size_t output;
  // Where the input starts in the output when the call is in place; negative for the reverse.
  std::optional<ptrdiff_t> in_place;
};

Extents ExtentsOf(const Request& request, int rank, int size) {
  const Call& call = request.call;
  const size_t bytes = request.bytes();
  const auto own_part = static_cast<ptrdiff_t>(rank * bytes);
  switch (call.operation) {
    case kAllReduce:
      return {bytes, bytes, 0};
    case kBroadcast:
      return {rank == call.root ? bytes : 0, bytes, 0};
    case kReduce:
      return {bytes, rank == call.root ? bytes : 0, 0};
    case kAllGather:
      return {bytes, size * bytes, own_part};
    case kAllGatherUnequal: {
      const size_t before = std::reduce(request.counts.begin(), request.counts.begin() + rank);
      return {request.counts[rank] * SizeOf(call.type), bytes, before * SizeOf(call.type)};
    }
    case kReduceScatter:
      return {size * bytes, bytes, -own_part};
    case kAllToAll:
      return {size * bytes, size * bytes};
    default:
      return {call.sends() ? bytes : 0, call.receives() ? bytes : 0};
  }
}

const char* FindProblemWithCall(const Request& request, int rank, int size) {
  const Call& call = request.call;
  if (SizeOf(call.type) == 0) return "there is no such type";
  if (static_cast<int>(call.reduction) >= kReductionCount) return "there is no such reduction";
  if (call.count > kMaxCount) return "the count is over 2^40; was it negative?";
  if (call.root < 0 || call.root >= size || call.source < 0 || call.source >= size) {
    return "there is no such rank; they are numbered within the communicator";
  }
  if (call.operation == kAllGatherUnequal && std::ssize(request.counts) != size) {
    return "give one count for each rank";
  }
  if ((call.sends() && call.root == rank) != (call.receives() && call.source == rank)) {
    return "a rank would wait for itself; to copy, send and receive in one call";
  }
  return nullptr;
}

const char* FindProblemWithMemory(const Request& request, const Extents& extents) {
  const auto input = reinterpret_cast<uintptr_t>(request.input);
  const auto output = reinterpret_cast<uintptr_t>(request.output);
  if (extents.input > 0 && input == 0) return "the input is null";
  if (extents.output > 0 && output == 0) return "the output is null";
  if (((input | output) & (SizeOf(request.call.type) - 1)) != 0) {
    return "the memory is not aligned for that type";
  }
  const bool overlap = extents.input > 0 && extents.output > 0 && input < output + extents.output &&
                       output < input + extents.input;
  if (overlap && static_cast<ptrdiff_t>(input - output) != extents.in_place) {
    return "input and output overlap, and not in the way of an in-place call";
  }
  return nullptr;
}

}  // namespace

absl::Status CheckRequest(const Request& request, int rank, int size) {
  const char* problem = FindProblemWithCall(request, rank, size);
  if (problem == nullptr) problem = FindProblemWithMemory(request, ExtentsOf(request, rank, size));
  if (problem == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(Describe(request.call), " on rank ", rank, " of ", size, ": ", problem));
}

}  // namespace rankwatch

// What a rank asks of a communicator, as a small value that can be recorded and compared. The
// enumerations are stored in progress records and fixed by the C API: only append.

#ifndef RANKWATCH_PROGRESS_CALL_H_
#define RANKWATCH_PROGRESS_CALL_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "progress/record.h"

namespace rankwatch {

enum class DataType : uint8_t { kF32, kF64, kF16, kBF16, kI32, kI64, kU8 };
inline constexpr int kDataTypeCount = 7;

// Integers wrap around, and their average is the wrapped sum divided towards zero. Whether a
// NaN comes through kMin or kMax is unspecified; to find one, sum.
enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax, kAverage };
inline constexpr int kReductionCount = 5;

enum class Operation : uint8_t {
  kBarrier,
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kAllGatherUnequal,
  kReduceScatter,
  kAllToAll,
  kSend,
  kReceive,
  kSendReceive,
};

constexpr bool HasRoot(Operation operation) {
  return operation == Operation::kBroadcast || operation == Operation::kReduce;
}

constexpr bool HasReduction(Operation operation) {
  return operation == Operation::kAllReduce || operation == Operation::kReduce ||
         operation == Operation::kReduceScatter;
}

// A RankwatchCall, with types. Fields that the operation does not use are zero.
struct Call {
  Operation operation = {};
  DataType type = {};
  Reduction reduction = {};
  uint8_t reserved = 0;
  int32_t root = 0;
  int32_t source = 0;
  uint32_t layout = 0;
  uint64_t count = 0;

  bool operator==(const Call&) const = default;

  bool sends() const {
    return operation == Operation::kSend || operation == Operation::kSendReceive;
  }
  bool receives() const {
    return operation == Operation::kReceive || operation == Operation::kSendReceive;
  }
  bool is_point_to_point() const { return sends() || receives(); }
};
static_assert(sizeof(Call) == sizeof(RankwatchCall));

constexpr size_t SizeOf(DataType type) {
  constexpr size_t kSizes[kDataTypeCount] = {4, 8, 2, 2, 4, 8, 1};
  return static_cast<int>(type) < kDataTypeCount ? kSizes[static_cast<int>(type)] : 0;
}

// "f32", "sum", "all_reduce"; "unknown" for a value that is none of the above.
std::string_view NameOf(DataType type);
std::string_view NameOf(Reduction reduction);
std::string_view NameOf(Operation operation);

// "all_reduce(1024 f32, sum)". Calls that differ read differently.
std::string Describe(const Call& call);

// "transfer(1024 f32)": what both ends of a send and its receive must agree on.
std::string DescribeTransfer(const Call& call);

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_CALL_H_

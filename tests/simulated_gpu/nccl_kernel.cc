#include "tests/simulated_gpu/nccl_kernel.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "collectives/reference.h"
#include "tests/simulated_gpu/memory.h"

namespace simulated_gpu {
namespace {

using rankwatch::DataType;
using rankwatch::Reduction;
using enum NcclOperation::Kind;

DataType TypeOf(const NcclOperation& operation) {
  return std::map<ncclDataType_t, DataType>{
      {ncclUint8, DataType::kU8},     {ncclInt32, DataType::kI32},   {ncclInt64, DataType::kI64},
      {ncclFloat16, DataType::kF16},  {ncclFloat32, DataType::kF32}, {ncclFloat64, DataType::kF64},
      {ncclBfloat16, DataType::kBF16}}
      .at(operation.type);
}

Reduction ReductionOf(const NcclOperation& operation) {
  return std::map<ncclRedOp_t, Reduction>{{ncclSum, Reduction::kSum},
                                          {ncclProd, Reduction::kProduct},
                                          {ncclMax, Reduction::kMax},
                                          {ncclMin, Reduction::kMin},
                                          {ncclAvg, Reduction::kAverage}}
      .at(operation.reduction);
}

void RunCollective(const NcclOperation& operation, int rank, int size, Network& network) {
  const size_t bytes = operation.count * SizeOf(TypeOf(operation));
  std::vector<std::string> parts(size);
  for (int each = 0; each < size; ++each) {
    const bool gives = operation.kind != kBroadcast || each == operation.root;
    parts[each].resize(!gives ? 0 : bytes * (operation.kind == kReduceScatter ? size : 1));
  }
  const size_t output_bytes = operation.kind == kReduce && rank != operation.root
                                  ? 0
                                  : bytes * (operation.kind == kAllGather ? size : 1);
  const char* input = Access(operation.input, parts[rank].size());
  char* output = Access(operation.output, output_bytes);
  if (input == nullptr || output == nullptr) return;
  parts[rank].assign(input, parts[rank].size());

  std::string result;
  if (!network.AllGather(parts)) {
    result.assign(output_bytes, '\xab');
  } else if (operation.kind == kBroadcast || operation.kind == kAllGather) {
    for (const std::string& part : parts) result += part;
  } else {
    result = ReferenceReduce(parts, TypeOf(operation), ReductionOf(operation));
    if (operation.kind == kReduceScatter) result.erase(0, rank * bytes);
  }
  // For the test that a wrong result is noticed.
  if (std::getenv("SIMULATED_NCCL_FLIPS_A_BIT") != nullptr && operation.kind == kAllReduce) {
    result.back() ^= 0x40;
  }
  result.copy(output, output_bytes);
}

}  // namespace

void RunNcclKernel(const std::vector<NcclOperation>& operations, int rank, int size,
                   Network& network) {
  std::vector<Network::Transfer> transfers;
  for (const NcclOperation& operation : operations) {
    if (operation.kind != kSend && operation.kind != kReceive) {
      RunCollective(operation, rank, size, network);
      continue;
    }
    const size_t bytes = operation.count * SizeOf(TypeOf(operation));
    char* memory = Access(operation.kind == kSend ? operation.input : operation.output, bytes);
    if (memory == nullptr) return;
    transfers.push_back({operation.root, operation.kind == kSend, memory, bytes});
  }
  if (network.Exchange(transfers)) return;
  for (const Network::Transfer& transfer : transfers) {
    if (!transfer.is_send) std::memset(transfer.bytes, 0xab, transfer.size);
  }
}

}  // namespace simulated_gpu

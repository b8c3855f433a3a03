#include "collectives/nccl/nccl_call.h"

namespace rankwatch {
namespace {

ncclDataType_t ToNccl(DataType type) {
  constexpr ncclDataType_t kTypes[] = {ncclFloat32, ncclFloat64, ncclFloat16, ncclBfloat16,
                                       ncclInt32,   ncclInt64,   ncclUint8};
  return kTypes[static_cast<int>(type)];
}

ncclRedOp_t ToNccl(Reduction reduction) {
  constexpr ncclRedOp_t kOperations[] = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  return kOperations[static_cast<int>(reduction)];
}

// The calls that are several to NCCL. They run at once, and so cannot wait for each other.
ncclResult_t EnqueueGroup(const Request& request, const NcclTarget& target) {
  const auto& [communicator, stream, rank, size, scratch] = target;
  const Call& call = request.call;
  const ncclDataType_t type = ToNccl(call.type);
  const auto* input = static_cast<const char*>(request.input);
  auto* output = static_cast<char*>(request.output);

  ncclResult_t first_error = ncclSuccess;
  const auto note = [&](ncclResult_t result) {
    if (first_error == ncclSuccess && result != ncclInProgress) first_error = result;
  };
  note(ncclGroupStart());
  if (call.sends()) note(ncclSend(input, call.count, type, call.root, communicator, stream));
  if (call.receives()) note(ncclRecv(output, call.count, type, call.source, communicator, stream));
  for (int peer = 0; call.operation == Operation::kAllToAll && peer < size; ++peer) {
    const size_t offset = peer * request.bytes();
    note(ncclSend(input + offset, call.count, type, peer, communicator, stream));
    note(ncclRecv(output + offset, call.count, type, peer, communicator, stream));
  }
  for (int root = 0; call.operation == Operation::kAllGatherUnequal && root < size; ++root) {
    const size_t count = request.counts[root];
    if (count == 0) continue;
    note(ncclBroadcast(root == rank ? input : output, output, count, type, root, communicator,
                       stream));
    output += count * SizeOf(call.type);
  }
  const ncclResult_t result = ncclGroupEnd();
  return first_error == ncclSuccess ? result : first_error;
}

}  // namespace

ncclResult_t EnqueueOnNccl(const Request& request, const NcclTarget& target) {
  const auto& [call, input, output, counts] = request;
  const auto& [communicator, stream, rank, size, scratch] = target;
  const ncclDataType_t type = ToNccl(call.type);
  const ncclRedOp_t reduction = ToNccl(call.reduction);
  switch (call.operation) {
    case Operation::kBarrier:
      return ncclAllReduce(scratch, scratch, 1, ncclUint8, ncclMax, communicator, stream);
    case Operation::kAllReduce:
      return ncclAllReduce(input, output, call.count, type, reduction, communicator, stream);
    case Operation::kBroadcast:
      return ncclBroadcast(rank == call.root ? input : output, output, call.count, type, call.root,
                           communicator, stream);
    case Operation::kReduce:
      return ncclReduce(input, output, call.count, type, reduction, call.root, communicator,
                        stream);
    case Operation::kAllGather:
      return ncclAllGather(input, output, call.count, type, communicator, stream);
    case Operation::kReduceScatter:
      return ncclReduceScatter(input, output, call.count, type, reduction, communicator, stream);
    default:
      return EnqueueGroup(request, target);
  }
}

}  // namespace rankwatch

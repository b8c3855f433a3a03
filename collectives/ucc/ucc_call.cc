#include "collectives/ucc/ucc_call.h"

#include <algorithm>
#include <cstring>

#include "collectives/reduce/reduce.h"

namespace rankwatch {
namespace {

// UCC cannot reduce f16 on a CPU, and version 1.8 crashes on a type of ours. It goes as f32.
ucc_datatype_t ToUcc(DataType type) {
  constexpr ucc_datatype_t kTypes[] = {UCC_DT_FLOAT32,  UCC_DT_FLOAT64, UCC_DT_FLOAT32,
                                       UCC_DT_BFLOAT16, UCC_DT_INT32,   UCC_DT_INT64,
                                       UCC_DT_UINT8};
  return kTypes[static_cast<int>(type)];
}

// Nor can it average integers. All averages are sums that Finish divides.
ucc_reduction_op_t ToUcc(Reduction reduction) {
  constexpr ucc_reduction_op_t kOperations[] = {UCC_OP_SUM, UCC_OP_PROD, UCC_OP_MIN, UCC_OP_MAX,
                                                UCC_OP_SUM};
  return kOperations[static_cast<int>(reduction)];
}

ucc_coll_buffer_info_t Memory(const void* memory, size_t count,
                              ucc_datatype_t type = UCC_DT_UINT8) {
  return {const_cast<void*>(memory), count, type, UCC_MEMORY_TYPE_HOST};
}

ucc_coll_args_t Arguments(ucc_coll_type_t kind, ucc_coll_buffer_info_t input,
                          ucc_coll_buffer_info_t output, int root = 0) {
  return {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
          .coll_type = kind,
          .src = {input},
          .dst = {output},
          .root = static_cast<uint64_t>(root)};
}

}  // namespace

ucc_status_t UccCall::Prepare(ucc_team_h team) {
  const Call& call = request_.call;
  if (call.count == 0 && call.operation != Operation::kBarrier) return UCC_OK;
  std::vector<ucc_coll_args_t> parts;
  if (!call.is_point_to_point()) {
    parts.push_back(Collective());
  } else if (call.sends() && call.root == rank_) {
    std::memcpy(request_.output, request_.input, request_.bytes());
  } else {
    if (call.receives()) parts.push_back(Transfer(request_.output, call.source, rank_));
    if (call.sends()) parts.push_back(Transfer(request_.input, rank_, call.root));
  }
  for (ucc_coll_args_t& args : parts) {
    const ucc_status_t status = ucc_collective_init(&args, &parts_.emplace_back(), team);
    if (status != UCC_OK) return status;
  }
  return UCC_OK;
}

ucc_status_t UccCall::Post() {
  for (ucc_coll_req_h part : parts_) {
    if (const ucc_status_t status = ucc_collective_post(part); status < UCC_OK) return status;
  }
  return UCC_OK;
}

ucc_status_t UccCall::Test() const {
  for (ucc_coll_req_h part : parts_) {
    if (const ucc_status_t status = ucc_collective_test(part); status != UCC_OK) return status;
  }
  return UCC_OK;
}

void UccCall::Finish() {
  for (ucc_coll_req_h part : parts_) ucc_collective_finalize(part);
  const Call& call = request_.call;
  if (request_.output == nullptr) return;
  const bool is_wide = !wide_output_.empty();
  if (call.reduction == Reduction::kAverage) {
    void* sum = is_wide ? wide_output_.data() : request_.output;
    Reduce({sum, &sum, 1, call.count, is_wide ? DataType::kF32 : call.type, call.reduction, size_});
  }
  std::ranges::transform(wide_output_, static_cast<_Float16*>(request_.output),
                         [](float value) { return static_cast<_Float16>(value); });
}

ucc_coll_args_t UccCall::Collective() {
  const Call& call = request_.call;
  const size_t bytes = request_.bytes();
  switch (call.operation) {
    case Operation::kAllReduce:
      return Reducing(UCC_COLL_TYPE_ALLREDUCE, call.count);
    case Operation::kReduce:
      return Reducing(UCC_COLL_TYPE_REDUCE, call.count);
    case Operation::kReduceScatter:
      return Reducing(UCC_COLL_TYPE_REDUCE_SCATTER, size_ * call.count);
    case Operation::kBroadcast:
      if (rank_ == call.root) std::memmove(request_.output, request_.input, bytes);
      return Arguments(UCC_COLL_TYPE_BCAST, Memory(request_.output, bytes), {}, call.root);
    case Operation::kAllGather:
    case Operation::kAllGatherUnequal:
      return Gathering();
    case Operation::kAllToAll:
      return Arguments(UCC_COLL_TYPE_ALLTOALL, Memory(request_.input, size_ * bytes),
                       Memory(request_.output, size_ * bytes));
    default:
      return Arguments(UCC_COLL_TYPE_BARRIER, {}, {});
  }
}

// UCC has no send, but a broadcast can be limited to two members.
ucc_coll_args_t UccCall::Transfer(const void* memory, int sender, int receiver) const {
  ucc_coll_args_t args =
      Arguments(UCC_COLL_TYPE_BCAST, Memory(memory, request_.bytes()), {}, sender);
  args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
  args.active_set = {.start = args.root, .stride = receiver - sender, .size = 2};
  return args;
}

ucc_coll_args_t UccCall::Reducing(ucc_coll_type_t kind, size_t input_count) {
  const Call& call = request_.call;
  const void* input = request_.input;
  void* output = request_.output;
  if (call.type == DataType::kF16) {
    const auto* narrow = static_cast<const _Float16*>(input);
    wide_input_.assign(narrow, narrow + input_count);
    wide_output_.resize(call.count);
    input = wide_input_.data();
    output = wide_output_.data();
  }
  ucc_coll_args_t args = Arguments(kind, Memory(input, input_count, ToUcc(call.type)),
                                   Memory(output, call.count, ToUcc(call.type)), call.root);
  args.op = ToUcc(call.reduction);
  // UCC's reduce-scatter in place takes the whole input as its output.
  const bool scatters_in_place =
      kind == UCC_COLL_TYPE_REDUCE_SCATTER &&
      output == static_cast<const char*>(input) + rank_ * request_.bytes();
  if (scatters_in_place) args.dst = {args.src.info};
  if (scatters_in_place || input == output) args.flags |= UCC_COLL_ARGS_FLAG_IN_PLACE;
  return args;
}

// Always in place, so that ranks need not agree on whether it is.
ucc_coll_args_t UccCall::Gathering() {
  size_t total = 0;
  for (int member = 0; member < size_; ++member) {
    offsets_.push_back(total);
    total += sizes_.emplace_back(request_.counts.empty()
                                     ? request_.bytes()
                                     : request_.counts[member] * SizeOf(request_.call.type));
  }
  if (sizes_[rank_] > 0) {
    std::memmove(static_cast<char*>(request_.output) + offsets_[rank_], request_.input,
                 sizes_[rank_]);
  }
  ucc_coll_args_t args = Arguments(UCC_COLL_TYPE_ALLGATHER, {}, Memory(request_.output, total));
  args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
  if (request_.counts.empty()) return args;
  args.coll_type = UCC_COLL_TYPE_ALLGATHERV;
  args.flags |= UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
  args.dst.info_v = {request_.output, sizes_.data(), offsets_.data(), UCC_DT_UINT8,
                     UCC_MEMORY_TYPE_HOST};
  return args;
}

}  // namespace rankwatch

#include "collectives/communicator.h"

#include <algorithm>
#include <utility>

#include "absl/crc/crc32c.h"
#include "base/status_macros.h"
#include "collectives/backend.h"
#include "collectives/request_check.h"

namespace rankwatch {

using enum Operation;

Communicator::Communicator(std::shared_ptr<Group> group, std::shared_ptr<Transport> transport,
                           std::string_view backend)
    : group_(std::move(group)), transport_(std::move(transport)), backend_(backend) {}

const std::string& Communicator::name() const { return group_->name; }
int Communicator::rank() const { return group_->rank; }
int Communicator::size() const { return group_->size(); }
const std::vector<int>& Communicator::members() const { return group_->members; }

absl::Status Communicator::AllReduce(const void* input, void* output, size_t count, DataType type,
                                     Reduction reduction, Stream* stream) {
  const Call call = {.operation = kAllReduce, .type = type, .reduction = reduction, .count = count};
  return Submit({call, input, output}, stream);
}

absl::Status Communicator::Broadcast(const void* input, void* output, size_t count, DataType type,
                                     int root, Stream* stream) {
  const Call call = {.operation = kBroadcast, .type = type, .root = root, .count = count};
  return Submit({call, root == rank() ? input : nullptr, output}, stream);
}

absl::Status Communicator::Reduce(const void* input, void* output, size_t count, DataType type,
                                  Reduction reduction, int root, Stream* stream) {
  const Call call = {
      .operation = kReduce, .type = type, .reduction = reduction, .root = root, .count = count};
  return Submit({call, input, root == rank() ? output : nullptr}, stream);
}

absl::Status Communicator::AllGather(const void* input, void* output, size_t count, DataType type,
                                     Stream* stream) {
  return Submit({{.operation = kAllGather, .type = type, .count = count}, input, output}, stream);
}

absl::Status Communicator::AllGatherUnequal(const void* input, void* output,
                                            std::vector<size_t> counts, DataType type,
                                            Stream* stream) {
  Call call = {.operation = kAllGatherUnequal, .type = type};
  for (const size_t count : counts) call.count += std::min(count, UINT64_MAX - call.count);
  call.layout = static_cast<uint32_t>(absl::ComputeCrc32c(
      {reinterpret_cast<const char*>(counts.data()), counts.size() * sizeof(size_t)}));
  return Submit({call, input, output, std::move(counts)}, stream);
}

absl::Status Communicator::ReduceScatter(const void* input, void* output, size_t count,
                                         DataType type, Reduction reduction, Stream* stream) {
  const Call call = {
      .operation = kReduceScatter, .type = type, .reduction = reduction, .count = count};
  return Submit({call, input, output}, stream);
}

absl::Status Communicator::AllToAll(const void* input, void* output, size_t count, DataType type,
                                    Stream* stream) {
  return Submit({{.operation = kAllToAll, .type = type, .count = count}, input, output}, stream);
}

absl::Status Communicator::Send(const void* input, size_t count, DataType type, int to,
                                Stream* stream) {
  return Submit({{.operation = kSend, .type = type, .root = to, .count = count}, input}, stream);
}

absl::Status Communicator::Receive(void* output, size_t count, DataType type, int from,
                                   Stream* stream) {
  const Call call = {.operation = kReceive, .type = type, .source = from, .count = count};
  return Submit({call, nullptr, output}, stream);
}

absl::Status Communicator::SendReceive(const void* input, int to, void* output, int from,
                                       size_t count, DataType type, Stream* stream) {
  const Call call = {
      .operation = kSendReceive, .type = type, .root = to, .source = from, .count = count};
  return Submit({call, input, output}, stream);
}

absl::Status Communicator::Barrier(Stream* stream) {
  return Submit({{.operation = kBarrier}}, stream);
}

absl::Status Communicator::Submit(Request request, Stream* stream) {
  Halt& halt = *group_->halt;
  RW_RETURN_IF_ERROR(halt.Unless());
  if (group_->phase == Group::Phase::kLeft) {
    return absl::FailedPreconditionError("this rank has left the job");
  }
  RW_RETURN_IF_ERROR(CheckRequest(request, rank(), size()));
  return halt.Unless(transport_->Submit(std::move(request), stream));
}

}  // namespace rankwatch

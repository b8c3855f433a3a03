// Collectives among a group of ranks.
//
//   RW_RETURN_IF_ERROR(world.AllReduce(gradients, gradients, count, DataType::kF32,
//                                      Reduction::kAverage, &stream));
//   RW_RETURN_IF_ERROR(stream.Synchronize());
//
// With a stream, a call is queued on it. Without one, it returns when it is done, and waits for no
// stream's earlier work. Either way a communicator runs its calls one after another, in the order
// in which they were made, so only one thread at a time may call it.
//
// All members must make the same calls in the same order; if they do not, the job ends with the
// verdict MISMATCH. Ranks are numbered within the group. Counts are of elements. Memory is the
// device's. `input` and `output` must not overlap, except in place as described.
//
// Errors:
//   InvalidArgument  nothing was queued, and the job is still healthy
//   Aborted          the job has failed, and the message says why. Outputs of calls that were not
//                    waited for successfully are garbage, as is all that was computed from them

#ifndef RANKWATCH_COLLECTIVES_COMMUNICATOR_H_
#define RANKWATCH_COLLECTIVES_COMMUNICATOR_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "device/device.h"
#include "progress/call.h"

namespace rankwatch {

struct Group;
struct Request;
class Transport;

class Communicator {
 public:
  // Programs get theirs from Job.
  Communicator(std::shared_ptr<Group> group, std::shared_ptr<Transport> transport,
               std::string_view backend);

  const std::string& name() const;
  int rank() const;
  int size() const;
  // Their ranks in the job.
  const std::vector<int>& members() const;
  // "shm", "ucc" or "nccl".
  std::string_view backend() const { return backend_; }

  // In place if input == output, as are the next two.
  absl::Status AllReduce(const void* input, void* output, size_t count, DataType type,
                         Reduction reduction, Stream* stream = nullptr);
  // Only the root's `input` is used.
  absl::Status Broadcast(const void* input, void* output, size_t count, DataType type, int root,
                         Stream* stream = nullptr);
  // Only the root's `output` is used.
  absl::Status Reduce(const void* input, void* output, size_t count, DataType type,
                      Reduction reduction, int root, Stream* stream = nullptr);

  // `output` gets `count` from each rank in turn. In place if `input` is this rank's part of it.
  absl::Status AllGather(const void* input, void* output, size_t count, DataType type,
                         Stream* stream = nullptr);
  // The same with counts[r] from rank r. All ranks give the same `counts`.
  absl::Status AllGatherUnequal(const void* input, void* output, std::vector<size_t> counts,
                                DataType type, Stream* stream = nullptr);
  // `input` has `count` for each rank in turn. In place if `output` is this rank's part of it.
  absl::Status ReduceScatter(const void* input, void* output, size_t count, DataType type,
                             Reduction reduction, Stream* stream = nullptr);
  // Both have `count` for each rank in turn. Never in place.
  absl::Status AllToAll(const void* input, void* output, size_t count, DataType type,
                        Stream* stream = nullptr);

  // Only the two ranks take part, and their calls pair up in order. A send may wait for its
  // receive, so ranks that send in a circle need SendReceive, which does both at once.
  absl::Status Send(const void* input, size_t count, DataType type, int to,
                    Stream* stream = nullptr);
  absl::Status Receive(void* output, size_t count, DataType type, int from,
                       Stream* stream = nullptr);
  absl::Status SendReceive(const void* input, int to, void* output, int from, size_t count,
                           DataType type, Stream* stream = nullptr);

  absl::Status Barrier(Stream* stream = nullptr);

 private:
  absl::Status Submit(Request request, Stream* stream);

  const std::shared_ptr<Group> group_;
  const std::shared_ptr<Transport> transport_;
  const std::string_view backend_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_COMMUNICATOR_H_

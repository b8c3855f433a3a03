// A rank's place in its job: the runtime's entry point.
//
//   absl::Status Train() {
//     RW_ASSIGN_OR_RETURN(const std::unique_ptr<Job> job, Job::Join());
//     RW_ASSIGN_OR_RETURN(Buffer gradients, job->device().Allocate(count * sizeof(float)));
//     for (int step = 0; step < steps; ++step) {
//       RW_RETURN_IF_ERROR(job->BeginStep(step));
//       ...
//       RW_RETURN_IF_ERROR(job->world().AllReduce(gradients.data(), gradients.data(), count,
//                                                 DataType::kF32, Reduction::kSum,
//                                                 &job->stream()));
//       RW_RETURN_IF_ERROR(job->stream().Synchronize());
//     }
//     return job->Leave();
//   }
//
// When any rank dies, a thread of the runtime aborts this rank's communicators and drains its
// streams. Every call then frees the device and returns Aborted with the cause, wherever it was
// waiting. The program should print that and exit; after a second, the launcher sends it SIGTERM.
//
// A child made by fork must use none of this, but may exit in any way.

#ifndef RANKWATCH_RUNTIME_JOB_H_
#define RANKWATCH_RUNTIME_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status_macros.h"  // IWYU pragma: export
#include "collectives/communicator.h"
#include "device/device.h"

namespace rankwatch {

struct JobOptions {
  // Without one, RANKWATCH_DEVICE decides: cpu, cuda, or by default auto, which takes a GPU if
  // there is one. The GPU is LOCAL_RANK modulo the number that are visible.
  std::optional<DeviceKind> device;

  // How long to wait for the other ranks, in a collective or to connect, before the job fails as
  // hung. RANKWATCH_TIMEOUT, in seconds, overrides it. At most a day.
  Duration timeout = 10min;

  // Whether the program winds down by itself when the job is stopped, to save its state. Its
  // communicators then go on working for most of the grace period; see stop_requested. That is
  // also so if it has a handler for SIGTERM when it joins.
  bool handles_stop = false;
};

// Thread-safe.
class Job {
 public:
  // Opens the device and waits for all other ranks. A rank joins once in an attempt, and should do
  // so before it starts threads, since variables may have to be set for NCCL. Outside `rankwatch
  // run`, it is a job of one rank.
  static absl::StatusOr<std::unique_ptr<Job>> Join(const JobOptions& options = {});

  // Leaves, if the program has not.
  ~Job();

  int rank() const;
  int world_size() const;
  int local_rank() const;
  // 0, and one more after each restart.
  int attempt() const;

  // These references, and the groups, last as long as this object.
  Device& device() const;
  Stream& stream() const;
  Communicator& world() const;

  // Connects some ranks of the job, in this order. Only they call it, all with the same arguments,
  // and it waits for them. `name` is for reports: 1 to 32 printable ASCII characters.
  absl::StatusOr<Communicator*> CreateGroup(const std::string& name,
                                            const std::vector<int>& members);

  // Tells the launcher which step this rank is working on, and returns Check().
  absl::Status BeginStep(int64_t step);

  // Declares that the job's work is done and saved. A failure after this, as in a destructor, is
  // still reported, but the job is not restarted. Leaving declares nothing.
  void DeclareDone();

  // Aborted once the job has failed. It takes nanoseconds, so a long computation can call it often.
  absl::Status Check() const;

  // With handles_stop: whether SIGTERM or SIGINT has come, and whether SIGUSR1, a scheduler's
  // warning, has since the last call. Ranks get them at different times, so they must agree on the
  // step at which to save.
  bool stop_requested() const;
  bool TakeSaveRequest();

  // Fails the job, with this rank as the culprit and `reason` in the report. Returns Aborted.
  absl::Status Abort(std::string_view reason);

  // Waits for the streams, closes the communicators and frees the device. With NCCL or UCC it also
  // waits for the other ranks, since they close together. Only OK means that all results stand.
  absl::Status Leave();

 private:
  struct State;
  explicit Job(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_JOB_H_

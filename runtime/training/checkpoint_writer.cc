#include "runtime/training/checkpoint_writer.h"

#include <sched.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/threads.h"

namespace rankwatch {
namespace {

constexpr Duration kFinishTimeout = 10min;

}  // namespace

struct CheckpointWriter::Shared {
  void Serve() {
    // So that waking this thread does not take the core from the one that trains.
    const sched_param no_priority = {};
    sched_setscheduler(0, SCHED_BATCH, &no_priority);
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return waiting != nullptr || closed; });
      if (waiting == nullptr) return;
      const Snapshot& snapshot = *(writing = std::exchange(waiting, nullptr));
      lock.unlock();
      const absl::Status status = Write(snapshot);
      if (!status.ok() && !absl::IsOutOfRange(status)) options.on_error(status);
      lock.lock();
      last_status = status;
      writing = nullptr;
      changed.notify_all();
    }
  }

  absl::Status Write(const Snapshot& snapshot) const {
    const int64_t step = snapshot.progress().step;
    // It would push out the ones from which training can still go on.
    if (!snapshot.IsFinite()) {
      return absl::OutOfRangeError(absl::StrCat("the state at step ", step, " is not finite"));
    }
    return folder.Add(step, snapshot.AsCheckpoint(options.metadata), options.keep);
  }

  const CheckpointFolder folder;
  const Options options;
  Snapshot snapshots[2] = {Snapshot(options.tensors), Snapshot(options.tensors)};
  std::mutex mutex;  // Guards the rest.
  std::condition_variable changed;
  Snapshot* writing = nullptr;
  Snapshot* waiting = nullptr;
  absl::Status last_status;
  bool closed = false;
};

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Start(CheckpointFolder folder,
                                                                          Options options) {
  const auto shared = std::make_shared<Shared>(std::move(folder), std::move(options));
  RW_RETURN_IF_ERROR(StartDetachedThread("rw-checkpoint", [shared] { shared->Serve(); }));
  return std::unique_ptr<CheckpointWriter>(new CheckpointWriter(shared));
}

CheckpointWriter::~CheckpointWriter() {
  Finish().IgnoreError();
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_all();
}

absl::Status CheckpointWriter::Save(Stream& stream, const Progress& progress) {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  if (absl::IsOutOfRange(shared.last_status)) return shared.last_status;
  // Whichever the writer has, or is about to take, stays untouched.
  const Snapshot* busy = shared.writing != nullptr ? shared.writing : shared.waiting;
  Snapshot& snapshot = shared.snapshots[busy == &shared.snapshots[0] ? 1 : 0];
  if (shared.waiting == &snapshot) shared.waiting = nullptr;
  lock.unlock();
  RW_RETURN_IF_ERROR(snapshot.Take(stream, progress));
  lock.lock();
  shared.waiting = &snapshot;
  shared.changed.notify_all();
  return absl::OkStatus();
}

absl::Status CheckpointWriter::Finish() {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  const auto is_idle = [&] { return shared.writing == nullptr && shared.waiting == nullptr; };
  if (!absl::IsDeadlineExceeded(shared.last_status) &&
      !shared.changed.wait_for(lock, kFinishTimeout, is_idle)) {
    shared.last_status = absl::DeadlineExceededError("the checkpoints' disk is not answering");
  }
  return shared.last_status;
}

}  // namespace rankwatch

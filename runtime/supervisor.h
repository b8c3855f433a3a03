#ifndef RANKWATCH_RUNTIME_SUPERVISOR_H_
#define RANKWATCH_RUNTIME_SUPERVISOR_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/call_reporter.h"
#include "runtime/drain.h"
#include "runtime/launcher_link.h"

namespace rankwatch {

// The thread that watches over a rank, and the two ways in which the rank's part in a job ends:
//
//   kWatching ──> kLeft                        the program calls Leave
//       └───────> kAborting ──> kAborted       the halt is raised, here or by the coordinator
//
// A rank that meets a failure itself tells the coordinator, and aborts only when that says so. All
// ranks thus abort together, as NCCL needs, and are first captured where they were waiting.
//
// There is one in a process, and it is never destroyed. Thread-safe.
class Supervisor : public std::enable_shared_from_this<Supervisor> {
 public:
  struct Options {
    std::shared_ptr<LauncherLink> link;  // Null in a job of one rank with no launcher.
    std::shared_ptr<Device> device;      // With a halt from NewHalt.
    Duration timeout;
    bool handles_stop;
  };

  static absl::StatusOr<std::shared_ptr<Halt>> NewHalt();
  static absl::StatusOr<std::shared_ptr<Supervisor>> Start(Options options);

  void Watch(std::shared_ptr<Group> group);
  absl::StatusOr<Backend*> Adopt(std::unique_ptr<Backend> backend);

  // As Job::Leave.
  absl::Status Leave();
  bool has_left() const { return has_departed_; }

  // For a program that exits without leaving. Makes no call to CUDA, and skips the rest of the exit
  // if that could block behind the GPU.
  void OnProcessExit(int status);

 private:
  enum class Phase { kWatching, kLeft, kAborting, kAborted };

  explicit Supervisor(Options options);

  void Run();
  // On a thread of its own, since it can be held up behind a call that the program made.
  void PollLibraries();
  void OnNotice(const absl::StatusOr<std::string>& cause);
  void Abort();
  // Returns the cause of the abort.
  std::string ReportAndAwaitNotice(const Halt::Failure& failure);
  // Returns false if the halt is raised, which it waits for if the coordinator says so.
  bool Depart();
  // Adds the calls, and the waits from before `since`. Returns whether the abort is on its way.
  bool Send(proto::RankUpdate update, TimePoint since);
  Backends backends();
  bool AnyCallPending();

  const Options options_;
  Halt& halt_;
  std::atomic<Phase> phase_ = Phase::kWatching;
  std::atomic<bool> has_departed_ = false;
  std::atomic<bool> is_stuck_ = false;  // A thread was left behind inside a library.
  std::mutex leave_mutex_;
  std::mutex send_mutex_;  // Keeps updates in order.
  std::mutex mutex_;       // Guards the rest.
  std::condition_variable noticed_;
  std::optional<std::string> notice_;
  CallReporter reporter_;
  Backends backends_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_SUPERVISOR_H_

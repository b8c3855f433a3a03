#ifndef RANKWATCH_SIGNAL_CAPTURE_FROZEN_PROCESS_H_
#define RANKWATCH_SIGNAL_CAPTURE_FROZEN_PROCESS_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "base/clock.h"
#include "signal/capture/registers.h"

namespace rankwatch {

struct FrozenThread {
  // As they were just before we stopped it.
  std::string name;
  char state = '?';
  std::string wait_channel;

  // If it could not be stopped, these may still hold its PC and stack pointer.
  std::optional<Registers> registers;
  uint64_t thread_pointer = 0;  // fs_base, which is its pthread_t; 0 if unknown.
  std::string gap;
};

// Holds all threads of a process still with ptrace, for as long as it lives. Only the exit of the
// tracer lets go of a thread that never stopped, so use this in a disposable process.
class FrozenProcess {
 public:
  // Asks the threads to stop and does not wait, so that many processes can be frozen at once.
  explicit FrozenProcess(pid_t pid);
  FrozenProcess(const FrozenProcess&) = delete;
  FrozenProcess& operator=(const FrozenProcess&) = delete;
  ~FrozenProcess() { Release(); }

  // Waits until they have, and reads their registers.
  void AwaitStop(Duration timeout);

  // Lets go of the threads that have stopped; a later call lets go of those that were late. A
  // process that was stopped by a signal stays stopped.
  void Release();

  // Since the first thread was asked to stop.
  Duration held_for() const { return held_since_ ? Clock::now() - *held_since_ : Duration(); }

  // By thread id. Empty if the process is gone.
  const std::map<pid_t, FrozenThread>& threads() const { return threads_; }

  // Why we may not attach; empty if we may.
  const std::string& denial() const { return denial_; }

 private:
  struct Attachment {
    bool stopped = false;
    int intercepted_signal = 0;
  };

  // Returns whether there were any.
  bool SeizeNewThreads();
  // Returns whether all have stopped.
  bool CollectStops();

  const pid_t pid_;
  std::map<pid_t, FrozenThread> threads_;
  std::map<pid_t, Attachment> attachments_;
  std::string denial_;
  std::optional<TimePoint> held_since_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_FROZEN_PROCESS_H_

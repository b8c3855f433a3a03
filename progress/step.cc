#include "progress/step.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "progress/fault.h"
#include "progress/own_record.h"

namespace rankwatch {
namespace {

[[gnu::noinline]] void CommitInjectedFault(InjectedFault fault) {
  static const volatile int* volatile nowhere = nullptr;
  switch (fault) {
    case InjectedFault::kSegv:
      (void)*nowhere;
      break;
    case InjectedFault::kKill:
      raise(SIGKILL);
      break;
    case InjectedFault::kStop:
      raise(SIGSTOP);
      break;
    case InjectedFault::kHang:
      while (true) pause();
  }
}

}  // namespace

void ReportStep(int64_t step) {
  RankwatchProgressRecord& record = OwnRecord();
  std::atomic_ref(record.step).store(step, std::memory_order_relaxed);
  std::atomic_ref fault_step(record.fault_step);
  if (step >= 0 && step == fault_step.load(std::memory_order_relaxed)) {
    fault_step.store(-1, std::memory_order_relaxed);
    CommitInjectedFault(static_cast<InjectedFault>(record.fault));
  }
}

void ReportDone() { std::atomic_ref(OwnRecord().done).store(1, std::memory_order_relaxed); }

}  // namespace rankwatch

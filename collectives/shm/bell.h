#ifndef RANKWATCH_COLLECTIVES_SHM_BELL_H_
#define RANKWATCH_COLLECTIVES_SHM_BELL_H_

#include <sched.h>

#include <atomic>
#include <cstdint>

#include "device/halt.h"

namespace rankwatch {

// How a rank waits.
struct Patience {
  const Halt& halt;
  // With more ranks than cores, spinning only keeps the awaited rank from running.
  bool may_spin;
};

// Lets processes sleep until something in shared memory changes. It lives in that memory, and
// starts as zeros. What `ready` reads must be written with sequential consistency, and before Ring.
class alignas(128) Bell {
 public:
  bool has_sleepers() const { return sleepers_.load() != 0; }

  void Ring() {
    if (has_sleepers()) Wake();
  }

  // Spins, then yields, then sleeps. Returns false if the halt was raised first.
  template <typename Ready>
  bool Await(const Patience& patience, Ready ready) {
    for (int i = patience.may_spin ? kSpins : 0; i > 0; --i) {
      if (ready()) return true;
      __builtin_ia32_pause();
    }
    for (const TimePoint start = Clock::now(); Clock::now() - start < kYieldTime; sched_yield()) {
      if (ready()) return true;
    }
    ++sleepers_;
    uint32_t rings = rings_;
    for (; !ready() && !patience.halt.raised(); rings = rings_) Sleep(rings);
    --sleepers_;
    return ready();
  }

 private:
  static constexpr int kSpins = 200;
  // Waking a sleeper takes tens of microseconds, which a shorter wait should not pay.
  static constexpr Duration kYieldTime = 200us;

  void Wake();
  void Sleep(uint32_t rings);

  std::atomic<uint32_t> rings_;
  std::atomic<uint32_t> sleepers_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_SHM_BELL_H_

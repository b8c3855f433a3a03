#include "progress/journal.h"

#include <atomic>
#include <bit>
#include <cstring>

namespace rankwatch {

Journal::Name Journal::ToName(std::string_view communicator) {
  Name name = {};
  communicator.copy(name.data(), name.size() - 1);
  return name;
}

RankwatchCollective* Journal::Add(const Name& communicator, uint64_t sequence, const Call& call,
                                  CallState state) {
  const std::lock_guard lock(mutex_);
  for (int tries = 0; tries < RANKWATCH_RECENT_COLLECTIVES; ++tries) {
    RankwatchCollective& entry = record_.collectives[next_++ % RANKWATCH_RECENT_COLLECTIVES];
    const auto held =
        static_cast<CallState>(std::atomic_ref(entry.state).load(std::memory_order_acquire));
    if (entry.order != 0 && (held == CallState::kQueued || held == CallState::kRunning)) continue;
    // SIGKILL may strike between any two of these stores.
    entry.order = 0;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    entry.sequence = sequence;
    entry.call = std::bit_cast<RankwatchCall>(call);
    std::memcpy(entry.communicator, communicator.data(), communicator.size());
    SetState(&entry, state);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    entry.order = ++order_;
    return &entry;
  }
  return nullptr;
}

void Journal::SetState(RankwatchCollective* entry, CallState state) {
  if (entry == nullptr) return;
  std::atomic_ref(entry->state).store(static_cast<uint32_t>(state), std::memory_order_release);
}

}  // namespace rankwatch

#ifndef RANKWATCH_COLLECTIVES_SHM_ROUNDS_H_
#define RANKWATCH_COLLECTIVES_SHM_ROUNDS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "collectives/backend.h"
#include "collectives/shm/bell.h"

namespace rankwatch {

// The one primitive behind all shared-memory collectives. In a *round*, every member fills its
// outbox, waits until all have, and then reads the others'.
//
// Each member has two outboxes and uses them in turn, so one wait a round is enough: whoever fills
// an outbox for round r + 2 has seen all members arrive in round r + 1, done with reading round r.
//
// An outbox starts with its round's number and the member's call. So calls are compared before
// any data is read, and a small message travels in one cache line. Not thread-safe.
class Rounds {
 public:
  static constexpr size_t kOutboxBytes = size_t{1} << 20;

  static size_t MemoryNeeded(int members);

  // `memory` is zeroed, aligned to a page and shared by the group. Both must outlive this.
  Rounds(std::byte* memory, Group& group, Patience patience);

  // Starts a collective that never puts more than `bytes` into an outbox.
  void Begin(const Call& call, size_t bytes);

  // This member's, for the next round.
  std::byte* outbox() const { return DataOf(group_.rank, round_ + 1); }

  // Returns false if the halt is raised, which it also does if the calls differ.
  [[nodiscard]] bool Exchange();

  // What `member` sent in the last round. In a pair, that must be the other member, and it lasts
  // only until the outbox is written.
  const std::byte* from(int member) const { return DataOf(member, round_); }

 private:
  struct Header {
    std::atomic<uint64_t> round;
    Call call;
  };

  Header& HeaderOf(int member, uint64_t round) const;
  std::byte* DataOf(int member, uint64_t round) const;
  void RaiseMismatch() const;

  std::byte* const memory_;
  Bell& bell_;
  Group& group_;
  const Patience patience_;
  uint64_t round_ = 0;
  Call call_;
  bool is_small_ = false;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_SHM_ROUNDS_H_

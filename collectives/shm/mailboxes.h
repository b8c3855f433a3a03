#ifndef RANKWATCH_COLLECTIVES_SHM_MAILBOXES_H_
#define RANKWATCH_COLLECTIVES_SHM_MAILBOXES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "collectives/backend.h"
#include "collectives/shm/bell.h"

namespace rankwatch {

// Sends and receives. Each ordered pair of members has a ring of a few cells, and a message takes
// one or more, so a short one does not wait for its receiver. Not thread-safe.
class Mailboxes {
 public:
  static size_t MemoryNeeded(int members);

  // `memory` is zeroed, aligned like a Bell and shared by the group. Both must outlive this.
  Mailboxes(std::byte* memory, Group& group, Patience patience)
      : memory_(memory), group_(group), patience_(patience), messages_from_(group.size()) {}

  // Returns false if the halt is raised, which it also does if the two ends disagree.
  bool Run(const Request& request);

 private:
  struct Ring;

  Bell& BellOf(int member) const { return reinterpret_cast<Bell*>(memory_)[member]; }
  Ring& RingOf(int sender, int receiver) const;
  void SendCell(const Request& request, size_t offset);
  bool ReceiveCell(const Request& request, size_t offset);

  std::byte* const memory_;
  Group& group_;
  const Patience patience_;
  std::vector<uint64_t> messages_from_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_SHM_MAILBOXES_H_

#ifndef RANKWATCH_COLLECTIVES_SHM_ALGORITHMS_H_
#define RANKWATCH_COLLECTIVES_SHM_ALGORITHMS_H_

#include <cstddef>
#include <vector>

#include "collectives/backend.h"
#include "collectives/shm/rounds.h"

namespace rankwatch {

// The collectives, built from rounds. Data goes in *chunks*, one a round. Where each member gets
// its own part of a chunk, the outbox is cut into one *piece* for each.
//
// Every reduction combines the members in the order of their ranks, so its result has the same
// bits whatever the size, the algorithm or the timing. Not thread-safe.
class Algorithms {
 public:
  // All members give the same `chunk_bytes`, which is at most Rounds::kOutboxBytes.
  Algorithms(Rounds& rounds, int rank, int size, size_t chunk_bytes)
      : rounds_(rounds), rank_(rank), size_(size), chunk_bytes_(chunk_bytes), inputs_(size) {}

  // For all but sends and receives. Returns false if the halt is raised.
  bool Run(const Request& request);

 private:
  bool ReduceDirectly(const Request& request);
  bool ReduceInPieces(const Request& request);
  bool Broadcast(const Request& request);
  bool AllGather(const Request& request);
  bool Scatter(const Request& request);

  size_t PieceBytes(size_t wanted) const;
  // Combines `own` with what the others sent at `offset` of their outboxes.
  void Combine(const Call& call, const std::byte* own, size_t offset, size_t bytes,
               std::byte* output);

  Rounds& rounds_;
  const int rank_;
  const int size_;
  const size_t chunk_bytes_;
  std::vector<const void*> inputs_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_SHM_ALGORITHMS_H_

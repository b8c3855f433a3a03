#ifndef RANKWATCH_COLLECTIVES_SHM_SEGMENT_H_
#define RANKWATCH_COLLECTIVES_SHM_SEGMENT_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "collectives/backend.h"

namespace rankwatch {

// Unmaps the memory when the last copy goes.
using Segment = std::shared_ptr<std::byte>;

// Maps the same zeroed memory into all members of the group, which are on this host. It is a file
// with no name, so nothing is left however they end, and the size of /dev/shm does not matter.
// Only the pages that are touched take up memory.
absl::StatusOr<Segment> ShareSegment(Bootstrap& bootstrap, size_t bytes);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_SHM_SEGMENT_H_

#ifndef RANKWATCH_COLLECTIVES_UCC_UCC_BACKEND_H_
#define RANKWATCH_COLLECTIVES_UCC_UCC_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "collectives/backend.h"

namespace rankwatch {

// For CPU ranks on several hosts: UCC over UCX, which picks TCP or RDMA.
absl::StatusOr<std::unique_ptr<Backend>> NewUccBackend();

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_UCC_UCC_BACKEND_H_

#include <nccl.h>

#include "tests/broker/make_id.h"

absl::StatusOr<std::string> MakeId() {
  ncclUniqueId id;
  const ncclResult_t result = ncclGetUniqueId(&id);
  if (result != ncclSuccess) return absl::InternalError(ncclGetErrorString(result));
  return std::string(id.internal, sizeof(id.internal));
}

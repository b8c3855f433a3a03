#ifndef RANKWATCH_COLLECTIVES_REQUEST_CHECK_H_
#define RANKWATCH_COLLECTIVES_REQUEST_CHECK_H_

#include "absl/status/status.h"
#include "collectives/backend.h"

namespace rankwatch {

// InvalidArgument unless rank `rank` of `size` can carry the request out as communicator.h says.
absl::Status CheckRequest(const Request& request, int rank, int size);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_REQUEST_CHECK_H_

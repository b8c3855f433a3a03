#ifndef RANKWATCH_LAUNCHER_HOST_PORTS_H_
#define RANKWATCH_LAUNCHER_HOST_PORTS_H_

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace rankwatch {

// A TCP port that is free for a rank to listen on. The rank may need seconds to get that far, so
// while this lives no other rankwatch on the host picks the same port.
struct PortReservation {
  int port = 0;
  UniqueFd claim;
};

// Reserves `port`, or any free port if it is 0. The error names the port and the remedy.
absl::StatusOr<PortReservation> ReservePort(int port);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_PORTS_H_

#include "launcher/host/ports.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/local_socket.h"
#include "base/status_macros.h"

namespace rankwatch {
namespace {

// Binds as PyTorch's store does, to every address of both families, but never listens.
absl::StatusOr<int> ProbePort(int port) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
  socklen_t size = sizeof(address.v6);
  UniqueFd probe(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!probe.valid()) {
    address.v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    size = sizeof(address.v4);
    probe.Reset(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  }
  const int off = 0;
  setsockopt(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  // The last attempt's connections may linger on a given port. A free one must have none.
  const int reuse = port == 0 ? 0 : 1;
  setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse));
  if (bind(probe.get(), &address.any, size) != 0 ||
      getsockname(probe.get(), &address.any, &size) != 0) {
    return absl::UnavailableError(std::strerror(errno));
  }
  return ntohs(address.v4.sin_port);  // At the same place in both families.
}

absl::StatusOr<PortReservation> TryToReserve(int wanted) {
  RW_ASSIGN_OR_RETURN(const int port, ProbePort(wanted));
  absl::StatusOr<UniqueFd> claim =
      BindAbstractSocket(absl::StrCat("rankwatch-port-", port), SOCK_DGRAM);
  if (absl::IsFailedPrecondition(claim.status())) {
    return absl::UnavailableError("another rankwatch job has it");
  }
  RW_RETURN_IF_ERROR(claim.status());
  return PortReservation{port, *std::move(claim)};
}

}  // namespace

absl::StatusOr<PortReservation> ReservePort(int port) {
  absl::StatusOr<PortReservation> reservation = TryToReserve(port);
  constexpr int kMaxTries = 100;
  for (int i = 1; port == 0 && !reservation.ok() && i < kMaxTries; ++i) {
    reservation = TryToReserve(0);
  }
  if (reservation.ok()) return reservation;
  const std::string_view cause = reservation.status().message();
  if (port == 0) return absl::UnavailableError(absl::StrCat("found no free port: ", cause));
  return absl::UnavailableError(absl::StrCat(
      "cannot use port ", port, ": ", cause,
      "; give another --store-port (or, on one node, --master-port), or none to get a free one"));
}

}  // namespace rankwatch

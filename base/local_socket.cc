#include "base/local_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <utility>

#include "base/process_tree.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace rankwatch {

absl::StatusOr<UniqueFd> BindAbstractSocket(const std::string& name, int type) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  const size_t size = name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  UniqueFd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd.valid() && bind(fd.get(), reinterpret_cast<sockaddr*>(&address),
                         offsetof(sockaddr_un, sun_path) + 1 + size) == 0) {
    return fd;
  }
  if (errno == EADDRINUSE) return absl::FailedPreconditionError(name + " is taken");
  return absl::ErrnoToStatus(errno, "cannot bind a local socket");
}

absl::StatusOr<std::unique_ptr<LocalListener>> LocalListener::Create(EventLoop& loop, int type,
                                                                     Receiver receiver) {
  std::string name = "rankwatch-" + RandomHex(24);
  RW_ASSIGN_OR_RETURN(UniqueFd socket, BindAbstractSocket(name, type));
  constexpr int kBacklog = 4096;
  if (listen(socket.get(), kBacklog) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on a local socket");
  }
  return std::unique_ptr<LocalListener>(
      new LocalListener(loop, std::move(name), std::move(socket), std::move(receiver)));
}

LocalListener::LocalListener(EventLoop& loop, std::string name, UniqueFd socket, Receiver receiver)
    : name_(std::move(name)),
      socket_(std::move(socket)),
      acceptor_(loop, socket_.get(), [receiver = std::move(receiver)](UniqueFd connection) {
        ucred peer = {};
        socklen_t size = sizeof(peer);
        if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
            (peer.uid == geteuid() || IsDescendant(peer.pid))) {
          receiver(std::move(connection), peer.pid);
        }
      }) {}

Acceptor::Acceptor(EventLoop& loop, int socket, std::function<void(UniqueFd)> receiver)
    : loop_(loop), socket_(socket), receiver_(std::move(receiver)) {
  Watch();
}

void Acceptor::Watch() {
  next_ = loop_.WhenReadable(socket_, [this] { AcceptWaiting(); });
}

void Acceptor::AcceptWaiting() {
  constexpr int kMaxPerTurn = 256;
  for (int i = 0; i < kMaxPerTurn; ++i) {
    UniqueFd connection(accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection.valid()) {
      // Out of descriptors, the socket stays readable: rest rather than spin.
      if (errno != EAGAIN) next_ = loop_.After(100ms, [this] { Watch(); });
      return;
    }
    receiver_(std::move(connection));
  }
}

}  // namespace rankwatch

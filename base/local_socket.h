#ifndef RANKWATCH_BASE_LOCAL_SOCKET_H_
#define RANKWATCH_BASE_LOCAL_SOCKET_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/event_loop.h"
#include "base/unique_fd.h"

namespace rankwatch {

// Binds a socket of `type` to `name` in Linux's abstract namespace, where it leaves no file behind
// and cannot be reached from another host. FailedPrecondition means that the name is taken.
absl::StatusOr<UniqueFd> BindAbstractSocket(const std::string& name, int type);

// Accepts connections on a listening socket, which must be non-blocking and outlive this.
class Acceptor {
 public:
  // `receiver` gets non-blocking connections.
  Acceptor(EventLoop& loop, int socket, std::function<void(UniqueFd)> receiver);

  // Accepts the waiting connections now, instead of on the loop's next turn.
  void AcceptWaiting();

 private:
  void Watch();

  EventLoop& loop_;
  const int socket_;
  const std::function<void(UniqueFd)> receiver_;
  Subscription next_;
};

// Listens on an abstract socket with a random name. Abstract sockets have no permissions, so it
// checks each peer and admits only this user's processes and our own descendants.
class LocalListener {
 public:
  // Gets a non-blocking connection and the pid of the process that made it.
  using Receiver = std::function<void(UniqueFd, pid_t)>;

  // `type` is SOCK_STREAM or SOCK_SEQPACKET.
  static absl::StatusOr<std::unique_ptr<LocalListener>> Create(EventLoop& loop, int type,
                                                               Receiver receiver);

  const std::string& name() const { return name_; }

  void AcceptWaiting() { acceptor_.AcceptWaiting(); }

 private:
  LocalListener(EventLoop& loop, std::string name, UniqueFd socket, Receiver receiver);

  const std::string name_;
  const UniqueFd socket_;
  Acceptor acceptor_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_LOCAL_SOCKET_H_

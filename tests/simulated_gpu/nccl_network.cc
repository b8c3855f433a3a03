#include "tests/simulated_gpu/nccl_network.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <thread>

#include "tests/simulated_gpu/driver.h"

namespace simulated_gpu {
namespace {

using rankwatch::UniqueFd;

constexpr int kPollMs = 2;

struct CheckIn {
  int rank;
  int size;
  int gpu;
  size_t host;
  sockaddr_in address;
};

UniqueFd Listen(sockaddr_in& address) {
  UniqueFd listener(socket(AF_INET, SOCK_STREAM, 0));
  address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    std::abort();
  }
  getsockname(listener.get(), generic, &size);
  return listener;
}

// Connects and introduces itself.
template <typename Greeting>
UniqueFd Dial(const sockaddr_in& address, const Greeting& greeting) {
  UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return {};
  }
  send(fd.get(), &greeting, sizeof(greeting), MSG_NOSIGNAL);
  return fd;
}

bool AwaitReadable(const UniqueFd& fd, const std::atomic<bool>& aborted) {
  pollfd readable = {.fd = fd.get(), .events = POLLIN};
  while (!aborted && poll(&readable, 1, kPollMs) != 1) {
  }
  return !aborted;
}

bool ReadAll(const UniqueFd& fd, void* bytes, size_t size) {
  return recv(fd.get(), bytes, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

void ServeId(UniqueFd listener) {
  std::map<int, std::pair<CheckIn, int>> ranks;
  for (CheckIn own = {.size = 1}; std::ssize(ranks) < own.size;) {
    UniqueFd fd(accept(listener.get(), nullptr, nullptr));
    if (!ReadAll(fd, &own, sizeof(own))) return;
    // The others are never told, and their sockets stay open.
    if (!ranks.try_emplace(own.rank, own, fd.Release()).second ||
        own.size != ranks.begin()->second.first.size) {
      return Misuse("the ranks of one id disagree on who they are");
    }
  }
  listener.Reset();
  std::vector<CheckIn> table;
  table.reserve(ranks.size());
  for (const auto& [rank, entry] : ranks) table.push_back(entry.first);
  for (const auto& [rank, entry] : ranks) {
    send(UniqueFd(entry.second).get(), table.data(), table.size() * sizeof(CheckIn), MSG_NOSIGNAL);
  }
}

}  // namespace

ncclUniqueId NewUniqueId() {
  sockaddr_in address;
  std::thread(ServeId, Listen(address)).detach();
  ncclUniqueId id = {};
  std::memcpy(id.internal, &address, sizeof(address));
  return id;
}

ncclResult_t Network::Connect(const ncclUniqueId& id) {
  const char* host_id = std::getenv("NCCL_HOSTID");
  CheckIn own = {rank_, size_, gpu_, std::hash<std::string>()(host_id != nullptr ? host_id : "")};
  const UniqueFd listener = Listen(own.address);
  sockaddr_in root_address;
  std::memcpy(&root_address, id.internal, sizeof(root_address));
  const UniqueFd root = Dial(root_address, own);
  std::vector<CheckIn> table(size_);
  // The real one gives this error for a used id too, after retrying for a minute.
  if (!root.valid() || !AwaitReadable(root, aborted) ||
      !ReadAll(root, table.data(), size_ * sizeof(own))) {
    return ncclRemoteError;
  }
  std::set<std::pair<size_t, int>> gpus;
  for (const CheckIn& each : table) {
    if (!gpus.emplace(each.host, each.gpu).second) return ncclInvalidUsage;
  }

  peers_.resize(size_);
  const auto socket_for = [this](int number) -> UniqueFd& {
    return number % 2 == 0 ? peers_[number / 2].ring : peers_[number / 2].direct;
  };
  for (int peer = 0; peer < size_; ++peer) peers_[peer].same_host = table[peer].host == own.host;
  for (int number = 0; number < 2 * rank_; ++number) {
    socket_for(number) = Dial(table[number / 2].address, 2 * rank_ + number % 2);
    if (!socket_for(number).valid()) return ncclRemoteError;
  }
  for (int left = 2 * (size_ - 1 - rank_); left > 0; --left) {
    if (!AwaitReadable(listener, aborted)) return ncclRemoteError;
    UniqueFd fd(accept(listener.get(), nullptr, nullptr));
    int number = 0;
    if (!ReadAll(fd, &number, sizeof(number))) return ncclRemoteError;
    socket_for(number) = std::move(fd);
  }
  for (int number = 0, on = 1; number < 2 * size_; ++number) {
    setsockopt(socket_for(number).get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }
  return ncclSuccess;
}

bool Network::Exchange(const std::vector<Transfer>& transfers) {
  std::vector<Transfer> remote;
  const Transfer* own[2] = {};
  for (const Transfer& transfer : transfers) {
    transfer.peer == rank_ ? void(own[transfer.is_send] = &transfer) : remote.push_back(transfer);
  }
  if ((own[0] == nullptr) != (own[1] == nullptr)) {
    Misuse("a rank sends to itself and does not receive");
  }
  if (own[0] != nullptr && own[1] != nullptr) {
    std::memcpy(own[0]->bytes, own[1]->bytes, own[0]->size);
  }
  return Pump(remote, &Peer::direct);
}

bool Network::AllGather(std::vector<std::string>& parts) {
  for (int step = 0; step + 1 < size_; ++step) {
    std::string& out = parts[(rank_ + size_ - step) % size_];
    std::string& in = parts[(rank_ + size_ - step - 1) % size_];
    if (!Pump({{(rank_ + 1) % size_, true, out.data(), out.size()},
               {(rank_ + size_ - 1) % size_, false, in.data(), in.size()}},
              &Peer::ring)) {
      return false;
    }
  }
  return true;
}

bool Network::Pump(std::vector<Transfer> transfers, UniqueFd Peer::* socket) {
  while (!aborted && !IsBroken()) {
    std::erase_if(transfers, [](const Transfer& transfer) { return transfer.size == 0; });
    if (transfers.empty()) return true;
    std::vector<pollfd> waits;
    for (Transfer& transfer : transfers) {
      const int fd = (peers_[transfer.peer].*socket).get();
      const ssize_t moved =
          transfer.is_send ? send(fd, transfer.bytes, transfer.size, MSG_DONTWAIT | MSG_NOSIGNAL)
                           : recv(fd, transfer.bytes, transfer.size, MSG_DONTWAIT);
      const bool is_closed = moved == 0 || (moved < 0 && errno != EAGAIN);
      if (is_closed && !peers_[transfer.peer].same_host) error = ncclRemoteError;
      transfer.bytes += std::max<ssize_t>(moved, 0);
      transfer.size -= std::max<ssize_t>(moved, 0);
      if (transfer.size > 0) {
        waits.push_back({is_closed ? -1 : fd, transfer.is_send ? short{POLLOUT} : short{POLLIN}});
      }
    }
    if (!waits.empty()) poll(waits.data(), waits.size(), kPollMs);
  }
  return false;
}

void Network::Disconnect() {
  for (const Peer& peer : peers_) shutdown(peer.direct.get(), SHUT_WR);
  for (const Peer& peer : peers_) {
    char ignored[4096];
    while (peer.same_host && peer.direct.valid() &&
           recv(peer.direct.get(), ignored, sizeof(ignored), 0) > 0) {
    }
  }
  peers_.clear();
}

}  // namespace simulated_gpu

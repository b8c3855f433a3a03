#include "launcher/agent/shim_listener.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "launcher/agent/signal_info.h"
#include "launcher/installation.h"

namespace rankwatch {
namespace {

constexpr Duration kMessageTimeout = 30s;

std::string_view UpToNull(std::string_view bytes) { return bytes.substr(0, bytes.find('\0')); }

void ApplyHeader(const shim::Header& header, ShimMessage& message) {
  message.event = header.event;
  message.local_rank = header.local_rank;
  proto::FaultSnapshot& snapshot = message.snapshot;
  *snapshot.mutable_signal() =
      MakeSignal(header.signal, header.code, header.sender_pid, header.sender_uid);
  snapshot.set_tid(header.tid);
  snapshot.set_address(header.address);
  snapshot.mutable_registers()->Assign(std::begin(header.registers), std::end(header.registers));
  snapshot.set_thread_name(UpToNull({header.thread_name, sizeof(header.thread_name)}));
  const std::optional<ProcessStat> process = ReadProcessStat(message.pid);
  snapshot.set_process_name(process ? process->name : snapshot.thread_name());
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShimListener>> ShimListener::Create(EventLoop& loop,
                                                                   Receiver receiver) {
  std::unique_ptr<ShimListener> self(new ShimListener(loop, std::move(receiver)));
  RW_ASSIGN_OR_RETURN(self->listener_,
                      LocalListener::Create(loop, SOCK_SEQPACKET,
                                            std::bind_front(&ShimListener::Accept, self.get())));
  return self;
}

ShimListener::ShimListener(EventLoop& loop, Receiver receiver)
    : loop_(loop), receiver_(std::move(receiver)), preload_(ShimPath()) {
  // LD_PRELOAD has no way to quote these.
  if (preload_.find_first_of(" :$") != std::string::npos) {
    shim_file_.Reset(open(preload_.c_str(), O_RDONLY | O_CLOEXEC));
    preload_ = PathOfDescriptor(shim_file_.get());
  }
}

void ShimListener::Equip(int local_rank, Environment& environment) const {
  environment[shim::kVariable] = absl::StrCat(getpid(), ":", local_rank, ":", listener_->name());
  std::string& preload = environment["LD_PRELOAD"];
  absl::StrAppend(&preload, preload.empty() ? "" : ":", preload_);
  // AddressSanitizer would refuse to start after any preloaded library.
  std::string& asan = environment["ASAN_OPTIONS"];
  asan = absl::StrCat("verify_asan_link_order=0", asan.empty() ? "" : ":", asan);
}

void ShimListener::CatchUp() {
  listener_->AcceptWaiting();
  std::vector<int> fds;
  fds.reserve(connections_.size());
  for (const auto& [fd, connection] : connections_) fds.push_back(fd);
  for (const int fd : fds) Read(fd);
}

void ShimListener::Accept(UniqueFd fd, pid_t pid) {
  const int number = fd.get();
  Connection& connection = connections_[number];
  connection.message.pid = pid;
  connection.message.hold = std::move(fd);
  connection.reader = loop_.WhenReadable(number, [this, number] { Read(number); });
  connection.deadline =
      loop_.After(kMessageTimeout, [this, number] { connections_.erase(number); });
  Read(number);
}

void ShimListener::Read(int fd) {
  const auto entry = connections_.find(fd);
  if (entry == connections_.end()) return;
  Progress progress = Progress::kIncomplete;
  while (progress == Progress::kIncomplete) {
    char packet[sizeof(shim::PacketPrefix) + shim::kMaxPayloadBytes];
    const ssize_t size = read(fd, packet, sizeof(packet));
    if (size < 0 && errno == EAGAIN) return;
    progress = size <= 0 ? Progress::kBroken
                         : AddPacket({packet, static_cast<size_t>(size)}, entry->second);
  }
  ShimMessage message = std::move(entry->second.message);
  connections_.erase(entry);
  if (progress == Progress::kComplete) receiver_(std::move(message));
}

ShimListener::Progress ShimListener::AddPacket(std::string_view packet, Connection& connection) {
  shim::PacketPrefix prefix;
  if (packet.size() < sizeof(prefix)) return Progress::kBroken;
  std::memcpy(&prefix, packet.data(), sizeof(prefix));
  const std::string_view payload = packet.substr(sizeof(prefix));
  const bool is_header = prefix.type == shim::PacketType::kHeader;
  if (prefix.version != shim::kVersion || is_header == connection.has_header) {
    return Progress::kBroken;
  }

  proto::FaultSnapshot& snapshot = connection.message.snapshot;
  const auto append = [&](std::string& bytes, size_t limit) {
    bytes += payload;
    return payload.empty() || bytes.size() > limit ? Progress::kBroken : Progress::kIncomplete;
  };
  switch (prefix.type) {
    case shim::PacketType::kHeader: {
      shim::Header header;
      if (payload.size() != sizeof(header)) return Progress::kBroken;
      std::memcpy(&header, payload.data(), sizeof(header));
      ApplyHeader(header, connection.message);
      connection.has_header = true;
      return Progress::kIncomplete;
    }
    case shim::PacketType::kStack:
      if (snapshot.stack().empty()) snapshot.set_stack_address(prefix.address);
      return append(*snapshot.mutable_stack(), shim::kMaxStackBytes);
    case shim::PacketType::kMaps:
      return append(*snapshot.mutable_maps(), shim::kMaxMapsBytes);
    case shim::PacketType::kAbortMessage:
      return append(*snapshot.mutable_abort_message(), shim::kMaxPayloadBytes);
    case shim::PacketType::kEnd:
      snapshot.set_abort_message(std::string(UpToNull(snapshot.abort_message())));
      return Progress::kComplete;
  }
  return Progress::kBroken;
}

}  // namespace rankwatch

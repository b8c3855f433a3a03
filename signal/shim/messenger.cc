#include "signal/shim/messenger.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/unique_fd.h"
#include "signal/shim/libc.h"

namespace rankwatch::shim {
namespace {

constexpr uintptr_t kPageBytes = 4096;

// What glibc's __abort_msg points to after a failed assert or a heap check.
struct AbortMessage {
  unsigned size;
  char text[1];
};

// Written before the program starts.
pid_t agent_pid = 0;
int local_rank = 0;
sockaddr_un agent_address;
socklen_t agent_address_size = 0;
AbortMessage* const* abort_message = nullptr;

// Connects only now, because programs close descriptors that they do not know.
UniqueFd Connect() {
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const timeval timeout = {.tv_sec = 5};
  if (fd.valid() &&
      (setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) != 0 ||
       connect(fd.get(), reinterpret_cast<sockaddr*>(&agent_address), agent_address_size) != 0)) {
    fd.Reset();
  }
  return fd;
}

// A descriptor leak may be why the process is dying. We need two.
void MakeRoomForDescriptors() {
  const UniqueFd first(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const UniqueFd second(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  rlimit limit = {};
  if (second.valid() || errno != EMFILE || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  for (rlim_t fd = limit.rlim_cur - 2; fd < limit.rlim_cur; ++fd) {
    if (static_cast<int>(fd) != first.get()) close(static_cast<int>(fd));
  }
}

// The kernel reads the payload, so a bad address is EFAULT and not a second fault. The call is
// raw, since a sanitizer's sendmsg ends the program over the red zones in a stack.
bool Send(int fd, PacketType type, const void* payload, size_t size) {
  PacketPrefix prefix = {.type = type, .address = reinterpret_cast<uintptr_t>(payload)};
  iovec parts[] = {{&prefix, sizeof(prefix)}, {const_cast<void*>(payload), size}};
  const msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  return TEMP_FAILURE_RETRY(syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL)) >= 0;
}

// The stack and the maps let the agent unwind even where it may not read our memory.
bool SendStack(int fd, uintptr_t stack_pointer) {
  const uintptr_t first_page = stack_pointer & ~(kPageBytes - 1);
  bool started = false;
  for (uintptr_t offset = 0; offset < kMaxStackBytes; offset += kPageBytes) {
    if (Send(fd, PacketType::kStack, reinterpret_cast<void*>(first_page + offset), kPageBytes)) {
      started = true;
    } else if (errno != EFAULT) {
      return false;
    } else if (started) {
      break;  // After an overflow the first pages are the missing ones, so those are skipped.
    }
  }
  return true;
}

bool SendMaps(int fd) {
  const UniqueFd maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  char buffer[1024];  // Small, since this may be the program's own alternate stack.
  for (size_t total = 0; maps.valid() && total < kMaxMapsBytes; total += sizeof(buffer)) {
    const ssize_t size = read(maps.get(), buffer, sizeof(buffer));
    if (size <= 0) break;
    if (!Send(fd, PacketType::kMaps, buffer, size)) return false;
  }
  return true;
}

void SendAbortMessage(int fd) {
  if (abort_message == nullptr || *abort_message == nullptr) return;
  // glibc gives the message whole pages of its own.
  Send(fd, PacketType::kAbortMessage, (*abort_message)->text, kPageBytes - sizeof(unsigned));
}

void WaitForRelease(int fd) {
  const int64_t deadline = NowMs() + int64_t{kMaxWaitSeconds} * 1000;
  pollfd closed = {.fd = fd, .events = POLLIN};
  while (NowMs() < deadline && poll(&closed, 1, 1000) <= 0) {
  }
}

}  // namespace

void FindAgent() {
  const char* value = std::getenv(kVariable);
  if (value == nullptr) return;
  char* rest = nullptr;
  const auto pid = static_cast<pid_t>(std::strtol(value, &rest, 10));
  if (*rest != ':') return;
  local_rank = static_cast<int>(std::strtol(rest + 1, &rest, 10));
  if (*rest != ':') return;
  const size_t size = strnlen(rest + 1, sizeof(agent_address.sun_path) - 1);
  agent_address.sun_family = AF_UNIX;
  std::memcpy(agent_address.sun_path + 1, rest + 1, size);
  agent_address_size = offsetof(sockaddr_un, sun_path) + 1 + size;
  abort_message = static_cast<AbortMessage* const*>(dlsym(RTLD_DEFAULT, "__abort_msg"));
  agent_pid = pid;
}

pid_t AgentPid() { return agent_pid; }

Header DescribeSignal(const siginfo_t& info, const ucontext_t& context) {
  Header header = {.tid = ThreadId(), .signal = info.si_signo, .code = info.si_code};
  if (HasSender(info.si_code)) {
    header.sender_pid = info.si_pid;
    header.sender_uid = info.si_uid;
  } else {
    header.address = reinterpret_cast<uintptr_t>(info.si_addr);
  }
  std::memcpy(header.registers, context.uc_mcontext.gregs, sizeof(header.registers));
  prctl(PR_GET_NAME, header.thread_name);
  return header;
}

bool HasRoomToTellAgent(const ucontext_t& context) {
  constexpr uintptr_t kNeededBytes = 3072;
  const uintptr_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                         reinterpret_cast<uintptr_t>(context.uc_stack.ss_sp);
  return room >= kNeededBytes;  // Also far more than that on any other stack.
}

void TellAgent(Event event, Header header) {
  if (agent_pid == 0) return;
  header.event = event;
  header.local_rank = local_rank;
  if (event == Event::kFatalFault) {
    MakeRoomForDescriptors();
    prctl(PR_SET_PTRACER, agent_pid);  // Yama's permission is not inherited across fork.
  }
  const UniqueFd agent = Connect();
  if (!agent.valid() || !Send(agent.get(), PacketType::kHeader, &header, sizeof(header))) return;
  if (event == Event::kFatalFault || event == Event::kHandledFault) {
    if (!SendStack(agent.get(), header.registers[REG_RSP]) || !SendMaps(agent.get())) return;
    if (header.signal == SIGABRT) SendAbortMessage(agent.get());
  }
  if (Send(agent.get(), PacketType::kEnd, nullptr, 0) && event == Event::kFatalFault) {
    WaitForRelease(agent.get());
  }
}

}  // namespace rankwatch::shim

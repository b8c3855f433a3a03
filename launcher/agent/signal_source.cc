#include "launcher/agent/signal_source.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "launcher/agent/signal_info.h"
#include "launcher/guardian/relay.h"

namespace rankwatch {

absl::StatusOr<std::unique_ptr<SignalSource>> SignalSource::Create(EventLoop& loop,
                                                                   ChildReaper& reaper) {
  int guardian = -1;
  if (!absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(kGuardianVariable)), &guardian) ||
      fcntl(guardian, F_SETFD, FD_CLOEXEC) != 0) {
    return absl::FailedPreconditionError("rw-agent is internal: use `rankwatch run`");
  }
  const sigset_t signals = LauncherSignals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  UniqueFd own(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!own.valid()) return absl::ErrnoToStatus(errno, "cannot watch for signals");
  return std::unique_ptr<SignalSource>(
      new SignalSource(loop, reaper, std::move(own), UniqueFd(guardian)));
}

SignalSource::SignalSource(EventLoop& loop, ChildReaper& reaper, UniqueFd own, UniqueFd guardian)
    : loop_(loop), reaper_(reaper), own_(std::move(own)), guardian_(std::move(guardian)) {}

void SignalSource::Start(Receiver receiver) {
  receiver_ = std::move(receiver);
  const auto watch = [this](int fd, SignalPolicy::Route route) {
    return loop_.WhenReadable(fd, [this, fd, route] { Read(fd, route); });
  };
  own_reader_ = watch(own_.get(), SignalPolicy::Route::kDirect);
  guardian_reader_ = watch(guardian_.get(), SignalPolicy::Route::kThroughGuardian);
}

void SignalSource::SendExitStatus(int status) {
  send(guardian_.get(), &status, sizeof(status), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void SignalSource::Read(int fd, SignalPolicy::Route route) {
  RelayedSignal info = {};
  if (read(fd, &info, sizeof(info)) != sizeof(info)) {
    if (route == SignalPolicy::Route::kDirect) return;
    guardian_reader_.Cancel();
    proto::Signal killed;
    killed.set_number(SIGKILL);
    return receiver_(killed, route);
  }
  const auto number = static_cast<int>(info.ssi_signo);
  const auto pid = static_cast<pid_t>(info.ssi_pid);
  if (number == SIGCHLD) reaper_.Reap(pid);
  if (shim::IsRequestSignal(number)) {
    receiver_(MakeSignal(number, info.ssi_code, pid, info.ssi_uid), route);
  }
}

}  // namespace rankwatch

#include "launcher/output/console.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/text.h"

namespace rankwatch {
namespace {

// Each finished write counts as progress, so a slow reader is not taken for a stalled one.
constexpr size_t kMaxWriteBytes = 16384;

// With several ranks, showing an unfinished line risks its being cut in two. That is worth it only
// for a person at a terminal, and only once the line looks like a prompt.
std::optional<Duration> PromptDelay(int fd, int local_ranks) {
  if (local_ranks == 1) return 100ms;
  return isatty(fd) == 1 ? std::optional<Duration>(3s) : std::nullopt;
}

bool AreSameFile(int a, int b) {
  struct stat first = {};
  struct stat second = {};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

bool WantsColour(int fd) {
  const auto variable = [](const char* name) {
    return absl::NullSafeStringView(std::getenv(name));
  };
  return isatty(fd) == 1 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
}

ConsoleChannel::ConsoleChannel(EventLoop& loop, int fd, int local_ranks,
                               std::function<void(std::string)> warn)
    : loop_(loop),
      fd_(fd),
      warn_(std::move(warn)),
      writer_({}),
      broken_(std::make_shared<std::atomic<bool>>(false)),
      merger_(PromptDelay(fd, local_ranks), [this](const std::string& bytes) { Submit(bytes); }),
      own_source_(merger_.AddSource("")) {}

void ConsoleChannel::Write(LineMerger::SourceId source, std::string_view bytes) {
  if (*broken_) return WarnOnce("can no longer be written");
  if (writer_.load() == BackgroundWriter::Load::kStalled) return WarnOnce("is not being read");
  merger_.Write(source, bytes, Clock::now());
  ScheduleTick();
}

void ConsoleChannel::Close(LineMerger::SourceId source) {
  merger_.Close(source, Clock::now());
  ScheduleTick();
}

bool ConsoleChannel::IsFull(LineMerger::SourceId source) const {
  return merger_.IsFull(source) || writer_.load() == BackgroundWriter::Load::kFull;
}

void ConsoleChannel::WriteOwn(std::string_view lines) {
  merger_.Write(own_source_, lines, Clock::now());
  ScheduleTick();
}

void ConsoleChannel::Drain() {
  if (!writer_.Drain()) WarnOnce("is not being read");
}

void ConsoleChannel::Submit(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += kMaxWriteBytes) {
    const std::string_view part = bytes.substr(offset, kMaxWriteBytes);
    writer_.Submit(part.size(), [fd = fd_, broken = broken_, part = std::string(part)] {
      if (!*broken && !WriteAll(fd, part).ok()) *broken = true;
    });
  }
}

void ConsoleChannel::ScheduleTick() {
  if (tick_scheduled_ || !merger_.NeedsTick()) return;
  tick_scheduled_ = true;
  tick_ = loop_.After(LineMerger::kTickInterval, [this] {
    tick_scheduled_ = false;
    merger_.Tick(Clock::now());
    ScheduleTick();
  });
}

void ConsoleChannel::WarnOnce(std::string_view cause) {
  if (!warn_) return;
  std::exchange(warn_, nullptr)(absl::StrCat(
      fd_ == STDOUT_FILENO ? "standard output " : "standard error ", cause,
      ", so some of the ranks' output is missing from it; the job and its logs are not affected"));
}

Console::Console(EventLoop& loop, int local_ranks)
    : err_(loop, STDERR_FILENO, local_ranks,
           [this](const std::string& message) { Warn(message); }) {
  if (AreSameFile(STDOUT_FILENO, STDERR_FILENO)) return;
  out_ = std::make_unique<ConsoleChannel>(loop, STDOUT_FILENO, local_ranks,
                                          [this](const std::string& message) { Warn(message); });
}

void Console::Say(std::string_view message) {
  Print(absl::StrCat("rankwatch: ", ToPrintable(message), "\n"));
}

void Console::Warn(std::string_view message) { Say(absl::StrCat("warning: ", message)); }

void Console::Drain() {
  if (out_) out_->Drain();
  err_.Drain();
}

}  // namespace rankwatch

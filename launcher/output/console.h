#ifndef RANKWATCH_LAUNCHER_OUTPUT_CONSOLE_H_
#define RANKWATCH_LAUNCHER_OUTPUT_CONSOLE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/event_loop.h"
#include "launcher/job_spec.h"
#include "launcher/output/background_writer.h"
#include "launcher/output/line_merger.h"

namespace rankwatch {

// Whether `fd` is a terminal, and the user has not turned colour off.
bool WantsColour(int fd);

// One place where output appears. If its reader stalls or quits, the ranks' output is dropped.
class ConsoleChannel {
 public:
  // `warn` is called at most once, when the ranks' output starts to be dropped.
  ConsoleChannel(EventLoop& loop, int fd, int local_ranks, std::function<void(std::string)> warn);

  LineMerger::SourceId AddSource(std::string prefix, bool is_interactive) {
    return merger_.AddSource(std::move(prefix), is_interactive);
  }
  void Write(LineMerger::SourceId source, std::string_view bytes);
  void Close(LineMerger::SourceId source);
  // Whether to stop reading from the source for now.
  bool IsFull(LineMerger::SourceId source) const;

  // For the launcher's own whole lines, which wait in memory however stalled the reader is.
  void WriteOwn(std::string_view lines);

  // Blocks until all is written or the reader stalls.
  void Drain();

 private:
  void Submit(std::string_view bytes);
  void ScheduleTick();
  void WarnOnce(std::string_view cause);

  EventLoop& loop_;
  const int fd_;
  std::function<void(std::string)> warn_;
  BackgroundWriter writer_;
  const std::shared_ptr<std::atomic<bool>> broken_;
  LineMerger merger_;
  const LineMerger::SourceId own_source_;
  bool tick_scheduled_ = false;
  Subscription tick_;
};

// The launcher's standard output and error, which never block the loop.
class Console {
 public:
  Console(EventLoop& loop, int local_ranks);

  ConsoleChannel& channel(StandardStream stream) {
    return stream == StandardStream::kStdout && out_ ? *out_ : err_;
  }

  // Writes "rankwatch: MESSAGE" to standard error, with control characters spelled out.
  void Say(std::string_view message);
  void Warn(std::string_view message);
  // Writes whole lines to standard error as they are.
  void Print(std::string_view lines) { err_.WriteOwn(lines); }

  void Drain();

 private:
  ConsoleChannel err_;
  // Null if both streams lead to one file, where lines would otherwise still get mixed.
  std::unique_ptr<ConsoleChannel> out_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_OUTPUT_CONSOLE_H_

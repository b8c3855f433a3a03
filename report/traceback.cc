#include "report/traceback.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "re2/re2.h"
#include "report/evidence.h"
#include "report/python_syntax.h"

namespace rankwatch {
namespace {

constexpr int kMaxFrames = 250;
constexpr int kOutermostFramesKept = 50;
constexpr int kMaxMessageLines = 40;
// Nothing marks the end of a message, but Python writes it all at once.
constexpr int64_t kMessageWindowMs = 100;
// For how long exit hooks may go on printing.
constexpr int64_t kExitOutputMs = 30000;
// Frameworks such as Hydra catch an exception, print it with a hint, and exit.
constexpr int kMaxLinesAfterCaught = 4;

// PyTorch puts the rank before each line.
std::string_view WithoutRank(std::string_view line) {
  static const LazyRE2 kRank = {R"(\[rank\d+\]:(?: |$))"};
  if (line.starts_with("[rank")) RE2::Consume(&line, *kRank);
  return line;
}

bool StartsTraceback(std::string_view line) {
  // The data loader quotes a worker's traceback inside its message.
  return line.ends_with("Traceback (most recent call last):") && !line.starts_with("Original ");
}

// A syntax error in the main script comes with no heading.
bool StartsSyntaxError(std::string_view line) {
  static const LazyRE2 kPlace = {R"(  File ".+", line \d+)", RE2::Latin1};
  return line.starts_with("  File \"") && RE2::FullMatch(line, *kPlace);
}

bool LinksExceptions(std::string_view line) {
  static const LazyRE2 kChain = {kPythonChainPattern};
  return (line.starts_with('T') || line.starts_with('D')) && RE2::Consume(&line, *kChain);
}

bool IsMainProgram(std::string_view function) {
  return function == "<module>" || function == "_run_module_as_main";
}

proto::Exception InnermostFirst(proto::Exception exception) {
  auto& frames = *exception.mutable_stack()->mutable_frames();
  std::reverse(frames.pointer_begin(), frames.pointer_end());
  return exception;
}

std::string_view OutermostFunction(const proto::Exception& exception) {
  const auto& frames = exception.stack().frames();
  return frames.empty() ? std::string_view() : frames[0].symbols(0).function();
}

void SetTypeAndMessage(std::string_view text, proto::Exception& exception) {
  static const LazyRE2 kType = {R"(([^\s:]+)(?:: ?|$))", RE2::Latin1};
  std::string type;
  RE2::Consume(&text, *kType, &type);
  exception.set_type(ToValidUtf8(type));
  exception.set_message(ToValidUtf8(text));
}

const google::protobuf::Value& Member(const google::protobuf::Value& object, const char* name) {
  const auto& fields = object.struct_value().fields();
  const auto found = fields.find(name);
  return found == fields.end() ? google::protobuf::Value::default_instance() : found->second;
}

}  // namespace

void TracebackReader::AddLine(std::string_view line, int64_t at_ms) {
  line = WithoutRank(line);
  if (StartsTraceback(line) && !absl::StrContains(line, "| ")) return Begin(at_ms);
  if (state_ == State::kOutside && StartsSyntaxError(line)) Begin(at_ms);
  if (LinksExceptions(line)) {
    Chain(at_ms);
  } else if (line.starts_with("Exception ignored") || line.starts_with("Exception in thread")) {
    is_ignored_ = true;
    state_ = State::kOutside;
  } else if (state_ == State::kFrames) {
    // An exception group draws a bar down its side.
    AddToStack(absl::StripPrefix(line, "  | "));
  } else if (state_ == State::kMessage) {
    AddToMessage(line, at_ms);
  } else {
    ++lines_since_;
    if (!line.empty()) last_other_line_ = line;
  }
}

void TracebackReader::Chain(int64_t at_ms) {
  // The cause in `raise A from B()` was never raised, so it is one line with no traceback.
  static const LazyRE2 kBareCause = {R"((?:\w+\.)*[A-Z]\w*[a-z]\w*(?:: .*)?)", RE2::Latin1};
  if (const std::string line = last_other_line_; RE2::FullMatch(line, *kBareCause)) {
    Begin(at_ms);
    SetTypeAndMessage(line, current_);
  }
  is_chained_ = true;
  state_ = State::kOutside;
}

void TracebackReader::Begin(int64_t at_ms) {
  proto::Exception next;
  if (is_chained_ && !current_.type().empty()) {
    next.mutable_causes()->Swap(current_.mutable_causes());
    if (next.causes_size() < kMaxPythonCauses) next.add_causes(SummarizeException(current_));
  } else if (!current_.type().empty() && IsMainProgram(OutermostFunction(current_))) {
    last_to_reach_the_top_ = current_;
  }
  next.set_at_ms(at_ms);
  current_ = std::move(next);
  state_ = State::kFrames;
  is_chained_ = false;
  message_lines_ = lines_since_ = 0;
  last_other_line_.clear();
}

void TracebackReader::AddToStack(std::string_view line) {
  auto& frames = *current_.mutable_stack()->mutable_frames();
  if (std::optional<proto::Symbol> call =
          line.starts_with("  File \"") ? ParsePythonFrame(line.substr(2)) : std::nullopt) {
    if (frames.size() == kMaxFrames) frames.DeleteSubrange(kOutermostFramesKept, 1);
    proto::Frame& frame = *frames.Add();
    frame.set_python(true);
    *frame.add_symbols() = *std::move(call);
  } else if (line.starts_with("    ") && !frames.empty()) {
    proto::Symbol& symbol = *frames.rbegin()->mutable_symbols(0);
    if (symbol.source().empty()) symbol.set_source(ToValidUtf8(absl::StripAsciiWhitespace(line)));
  } else if (!line.empty() && !line.starts_with(' ')) {
    const bool is_anothers = std::exchange(is_ignored_, false) ||
                             absl::StrContains(OutermostFunction(current_), "_bootstrap");
    state_ = is_anothers ? State::kOutside : State::kMessage;
    if (!is_anothers) SetTypeAndMessage(line, current_);
  }
}

void TracebackReader::AddToMessage(std::string_view line, int64_t at_ms) {
  // Other lines come with a time stamp, or from the C++ library as the process exits.
  const bool is_other_output = line.starts_with('[') || line.starts_with("terminate called");
  if (is_other_output || at_ms - current_.at_ms() > kMessageWindowMs ||
      ++message_lines_ == kMaxMessageLines) {
    state_ = State::kOutside;
    ++lines_since_;
  } else if (!line.empty()) {
    absl::StrAppend(current_.mutable_message(), "\n", ToValidUtf8(line));
  }
}

void TracebackReader::NoteProgress(int64_t at_ms) {
  const auto is_old = [&](const proto::Exception& old) {
    return at_ms - old.at_ms() > kExitOutputMs;
  };
  if (last_to_reach_the_top_ && is_old(*last_to_reach_the_top_)) last_to_reach_the_top_.reset();
  if (current_.has_stack() && is_old(current_)) *this = {};
}

std::optional<proto::Exception> TracebackReader::Uncaught() const {
  const bool is_whole = !current_.type().empty();
  if (is_whole && IsMainProgram(OutermostFunction(current_))) return InnermostFirst(current_);
  if (last_to_reach_the_top_) return InnermostFirst(*last_to_reach_the_top_);
  if (is_whole && lines_since_ <= kMaxLinesAfterCaught) return InnermostFirst(current_);
  return std::nullopt;
}

bool IsInsideMainProgram(const proto::Thread& thread) {
  for (const proto::Frame& frame : thread.frames() | std::views::reverse) {
    if (frame.python() && !frame.symbols().empty())
      return IsMainProgram(frame.symbols(0).function());
  }
  return false;
}

std::optional<proto::Exception> ParseErrorFile(std::string_view json) {
  constexpr size_t kMaxMessageCharacters = 4000;
  google::protobuf::Value root;
  if (!google::protobuf::json::JsonStringToMessage(json, &root).ok()) return std::nullopt;
  const google::protobuf::Value& outer = Member(root, "message");
  const std::string& text =
      (outer.has_string_value() ? outer : Member(outer, "message")).string_value();
  if (text.empty()) return std::nullopt;
  TracebackReader reader;
  for (const std::string_view line :
       absl::StrSplit(Member(Member(outer, "extraInfo"), "py_callstack").string_value(), '\n')) {
    reader.AddLine(line, 0);
  }
  proto::Exception exception = reader.Uncaught().value_or(proto::Exception());
  SetTypeAndMessage(Ellipsize(text, kMaxMessageCharacters), exception);
  exception.set_recorded(true);
  return exception;
}

std::string RenderErrorFile(const proto::Report& report, int64_t unix_seconds) {
  const proto::Rank* culprit = FirstCulprit(report);
  const bool raised = culprit != nullptr && report.verdict().kind() == proto::Verdict::EXCEPTION;
  const std::string text =
      raised ? SummarizeException(culprit->exception()) : report.verdict().summary();
  std::string stack;
  if (raised) {
    stack = "Traceback (most recent call last):\n";
    for (const proto::Frame& frame : culprit->exception().stack().frames() | std::views::reverse) {
      for (const proto::Symbol& call : frame.symbols()) {
        absl::StrAppend(&stack, "  File \"", call.file(), "\", line ", call.line(), ", in ",
                        call.function(), "\n    ", call.source(), "\n");
      }
    }
    absl::StrAppend(&stack, text, "\n");
  }
  google::protobuf::Struct root;
  auto& message = *(*root.mutable_fields())["message"].mutable_struct_value()->mutable_fields();
  message["message"].set_string_value(text);
  message["errorCode"].set_number_value(report.verdict().exit_status());
  auto& extra = *message["extraInfo"].mutable_struct_value()->mutable_fields();
  extra["py_callstack"].set_string_value(stack);
  extra["timestamp"].set_string_value(absl::StrCat(unix_seconds));
  std::string json;
  google::protobuf::json::MessageToJsonString(root, &json).IgnoreError();
  return json;
}

std::string SummarizeException(const proto::Exception& exception) {
  const std::string_view line =
      std::string_view(exception.message()).substr(0, exception.message().find('\n'));
  return absl::StrCat(exception.type(), exception.type().empty() || line.empty() ? "" : ": ", line);
}

}  // namespace rankwatch

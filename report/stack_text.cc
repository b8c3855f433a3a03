#include "report/stack_text.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "re2/re2.h"
#include "report/evidence.h"
#include "report/function_names.h"

namespace rankwatch {
namespace {

constexpr size_t kLongestCycle = 16;
constexpr size_t kFewestRepeats = 3;
constexpr size_t kWidestName = 100;
constexpr size_t kWidestColumn = 60;
constexpr size_t kMostLibrariesNamed = 3;

enum class Detail { kBrief, kFull };

// One function of a stack, real or inlined; or, without a number, a note in place of several.
struct Line {
  int64_t number = -1;
  std::string name;
  std::string location;
  std::string module;
  bool named = false;
  bool python = false;
  std::string library;  // The Python package that it belongs to.
  std::string source;
  int64_t frames = 1;  // How many it stands for.

  bool is_user_code() const { return python && library.empty(); }

  bool SameCallAs(const Line& other) const {
    return name == other.name && location == other.location;
  }
};

std::string Frames(int64_t count) { return absl::StrCat(count, count == 1 ? " frame" : " frames"); }

// "… 3 frames in torch".
Line Note(int64_t frames, std::string_view what) {
  return {.name = absl::StrCat("… ", Frames(frames), " ", what), .frames = frames};
}

// The installed package or standard module that a Python file is part of; else empty.
std::string_view LibraryOf(std::string_view file) {
  const auto first_name = [](std::string_view path) {
    return path.substr(0, path.find_first_of("/.>"));
  };
  if (absl::ConsumePrefix(&file, "<frozen ")) return first_name(file);
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/", "/lib/python3.",
                                        "/lib64/python3.", "/lib/rankwatch/python/"}) {
    const size_t start = file.rfind(folder);
    if (start == std::string_view::npos) continue;
    const size_t slash = file.find('/', start + folder.size() - 1);
    if (slash != std::string_view::npos) return first_name(file.substr(slash + 1));
  }
  return "";
}

bool IsInterpreter(std::string_view path) {
  std::string_view name = absl::StripPrefix(BaseName(path), "lib");
  return absl::ConsumePrefix(&name, "python") && (name.empty() || absl::ascii_isdigit(name[0]));
}

// Whether a frame only carries a call from or to Python code. It runs for every frame of every
// rank, and so uses no regular expression.
bool IsPythonPlumbing(const proto::Process& process, const proto::Frame& frame) {
  const proto::Symbol& symbol =
      frame.symbols().empty() ? proto::Symbol::default_instance() : *frame.symbols().rbegin();
  if (frame.python()) {
    const std::string_view library = LibraryOf(symbol.file());
    return library == "runpy" || library == "importlib";
  }
  const proto::Module* module = ModuleOf(process, frame);
  if (module == nullptr) return false;
  const std::string_view function = symbol.function();
  return IsInterpreter(module->path()) || absl::StrContains(module->path(), "/lib-dynload/") ||
         BaseName(module->path()).starts_with("libffi") || function.starts_with("_PyEval_") ||
         function.starts_with("pybind11::cpp_function::dispatcher");
}

bool HasPythonFrames(const proto::Thread& thread) {
  return std::ranges::any_of(thread.frames(), &proto::Frame::python);
}

Line DescribePythonCall(const proto::Symbol& symbol, Detail detail) {
  return {
      .name = Ellipsize(symbol.function(), kWidestName),
      .location = absl::StrCat(detail == Detail::kFull ? symbol.file() : BaseName(symbol.file()),
                               ":", symbol.line()),
      .named = true,
      .python = true,
      .library = std::string(LibraryOf(symbol.file())),
      .source = Ellipsize(absl::StripAsciiWhitespace(symbol.source()), kWidestName)};
}

Line DescribeFrame(const proto::Frame& frame, const proto::Module* module,
                   const proto::Symbol& symbol, bool inlined, Detail detail) {
  if (frame.python()) return DescribePythonCall(symbol, detail);
  Line line = {.named = !symbol.function().empty()};
  std::string address = absl::StrFormat("0x%x", frame.pc());
  if (module != nullptr) {
    line.module = BaseName(module->path());
    address = absl::StrFormat("%s+0x%x", line.module, frame.offset());
  }
  line.name = line.named ? Ellipsize(ShortenFunctionName(symbol.function()), kWidestName) : address;
  if (!symbol.file().empty()) {
    line.location = absl::StrCat(detail == Detail::kFull ? symbol.file() : BaseName(symbol.file()),
                                 ":", symbol.line());
    if (detail == Detail::kFull && !inlined) absl::StrAppend(&line.location, "  ", address);
  } else if (line.named) {
    line.location = detail == Detail::kFull ? address : line.module;
  } else if (module == nullptr) {
    line.location = "(in no file)";
  } else {
    line.location = module->build_id().empty() ? "no build id" : "build id " + module->build_id();
  }
  if (inlined) {
    line.location += " (inlined)";
  } else if (frame.source() == proto::Frame::FRAME_POINTER) {
    line.location += " (guessed from the frame pointer)";
  } else if (frame.source() == proto::Frame::STACK_SCAN) {
    line.location += " (guessed by scanning the stack)";
  }
  return line;
}

std::vector<Line> Expand(const proto::Process& process, const proto::Thread& thread,
                         Detail detail) {
  std::vector<Line> lines;
  int64_t number = 0;
  // Where there are Python frames, they say all that the interpreter's own would.
  const bool hide_plumbing = detail == Detail::kBrief && HasPythonFrames(thread);
  for (const proto::Frame& frame : thread.frames()) {
    const bool faulted =
        lines.empty() && process.has_fault() && process.fault().tid() == thread.tid();
    if (hide_plumbing && !faulted && IsPythonPlumbing(process, frame)) continue;
    number += std::max(frame.omitted_before(), 0);
    const int count = std::max(frame.symbols_size(), 1);
    for (int i = 0; i < count; ++i) {
      const proto::Symbol& symbol =
          frame.symbols().empty() ? proto::Symbol::default_instance() : frame.symbols(i);
      lines.push_back(
          DescribeFrame(frame, ModuleOf(process, frame), symbol, i + 1 < count, detail));
      lines.back().number = number++;
    }
  }
  return lines;
}

// The cycle that starts at `first`: its period, and the index after its last frame. A period of 0
// means that there is none.
std::pair<size_t, size_t> FindCycle(const std::vector<Line>& lines, size_t first) {
  for (size_t period = 1; period <= kLongestCycle; ++period) {
    size_t end = first + period;
    while (end < lines.size() && lines[end].SameCallAs(lines[end - period])) ++end;
    if (end - first < period * kFewestRepeats) continue;
    // Across omitted frames the cycle resumes at any phase.
    const auto in_cycle = [&](const Line& line) {
      return std::any_of(&lines[first], &lines[first + period],
                         [&](const Line& member) { return member.SameCallAs(line); });
    };
    while (end < lines.size() && in_cycle(lines[end])) ++end;
    return {period, end};
  }
  return {0, first};
}

std::vector<Line> FoldRecursion(const std::vector<Line>& lines) {
  std::vector<Line> folded;
  for (size_t i = 0; i < lines.size();) {
    if (const int64_t omitted = i == 0 ? 0 : lines[i].number - lines[i - 1].number - 1;
        omitted > 0) {
      folded.push_back(Note(omitted, "omitted"));
    }
    const auto [period, end] = FindCycle(lines, i);
    if (period == 0) {
      folded.push_back(lines[i++]);
      continue;
    }
    folded.insert(folded.end(), &lines[i], &lines[i + period]);
    folded.push_back(
        Note(lines[end - 1].number - lines[i + period - 1].number,
             absl::StrCat("repeating the ", Frames(static_cast<int64_t>(period)), " above")));
    i = end;
  }
  return folded;
}

bool IsSystemLibrary(const Line& line) {
  static const LazyRE2 kSystem = {
      R"((lib(c|m|pthread|rt|dl|gcc_s|stdc\+\+|c\+\+|rankwatch_shim)|ld)[-.].*|\[vdso\])"};
  return RE2::FullMatch(line.module, *kSystem);
}

bool IsStartUp(const Line& line) {
  return line.name == "_start" || line.name.starts_with("std::thread::") ||
         (IsSystemLibrary(line) && line.location.find("guessed") == std::string::npos);
}

// What a frame is part of, if it is of no interest by itself; else empty.
std::string_view PlumbingOf(const Line& line) {
  static const LazyRE2 kFunction = {R"(std::(_Function_|function<|__invoke|__function::))"};
  if (line.name.starts_with("std::") && RE2::PartialMatch(line.name, *kFunction)) {
    return "std::function";
  }
  if (IsInterpreter(line.module)) return "the Python interpreter";
  return IsSystemLibrary(line) ? "system libraries" : "";
}

std::vector<Line> FoldPlumbing(const std::vector<Line>& lines) {
  std::vector<Line> folded;
  for (size_t i = 0; i < lines.size();) {
    const std::string_view plumbing = PlumbingOf(lines[i]);
    size_t end = i + 1;
    while (!plumbing.empty() && end < lines.size() && PlumbingOf(lines[end]) == plumbing) ++end;
    // The faulting frame stays, and so does the system call that the program made: abort, free.
    const bool keep_last = plumbing == "system libraries";
    if (i == 0) folded.push_back(lines[i++]);
    const size_t fold_end = keep_last && end > i ? end - 1 : end;
    if (fold_end - i > 1) {
      folded.push_back(
          Note(lines[fold_end - 1].number - lines[i].number + 1, absl::StrCat("in ", plumbing)));
      i = fold_end;
    }
    while (i < end) folded.push_back(lines[i++]);
  }
  return folded;
}

// Of each run of Python frames in libraries, keeps the innermost.
std::vector<Line> FoldLibraries(const std::vector<Line>& lines) {
  std::vector<Line> folded;
  for (size_t i = 0; i < lines.size();) {
    folded.push_back(lines[i++]);
    if (folded.back().library.empty()) continue;
    std::vector<std::string_view> libraries;
    size_t end = i;
    for (; end < lines.size() && !lines[end].library.empty(); ++end) {
      if (libraries.size() <= kMostLibrariesNamed &&
          std::ranges::count(libraries, lines[end].library) == 0) {
        libraries.push_back(lines[end].library);
      }
    }
    if (end - i < 2) continue;
    if (libraries.size() > kMostLibrariesNamed) libraries = {"libraries"};
    folded.push_back(
        Note(static_cast<int64_t>(end - i), absl::StrCat("in ", absl::StrJoin(libraries, ", "))));
    i = end;
  }
  return folded;
}

// Chooses what to show of a stack that may be too long. Each stretch left out costs a row too.
class Selection {
 public:
  enum Shown : size_t { kNothing, kCall, kCallAndSource };  // Also the number of rows.

  Selection(const std::vector<Line>& lines, size_t max_rows)
      : lines_(lines), shown_(lines.size(), kNothing), max_rows_(max_rows) {}

  // Returns whether there was room.
  bool Show(size_t index, Shown what) {
    if (index >= lines_.size()) return false;
    if (lines_[index].source.empty()) what = kCall;
    const Shown before = std::exchange(shown_[index], std::max(shown_[index], what));
    size_t rows = 0;
    for (size_t i = 0; i < shown_.size(); ++i) rows += StartsGap(i) ? 1 : size_t{shown_[i]};
    if (rows > max_rows_) shown_[index] = before;
    return rows <= max_rows_;
  }

  std::vector<Line> Lines() const {
    std::vector<Line> result;
    for (size_t i = 0; i < lines_.size(); ++i) {
      if (StartsGap(i)) result.push_back({.frames = 0});
      if (shown_[i] == kNothing) {
        result.back() = Note(result.back().frames + lines_[i].frames, "left out");
        continue;
      }
      result.push_back(lines_[i]);
      if (shown_[i] == kCall) result.back().source.clear();
    }
    if (!shown_.empty() && shown_.back() == kNothing)
      result.back().name = "… more in the full report";
    return result;
  }

 private:
  bool StartsGap(size_t i) const {
    return shown_[i] == kNothing && (i == 0 || shown_[i - 1] != kNothing);
  }

  const std::vector<Line>& lines_;
  std::vector<Shown> shown_;
  const size_t max_rows_;
};

// The user's own code comes first, wherever it is; then the stack from its inner end.
std::vector<Line> Shorten(const std::vector<Line>& lines, size_t max_rows) {
  constexpr size_t kInnermostCalls = 4;
  std::vector<size_t> own;
  for (size_t i = 0; i < lines.size() && own.size() < max_rows; ++i) {
    if (lines[i].is_user_code()) own.push_back(i);
  }
  Selection selection(lines, max_rows);
  if (!own.empty()) selection.Show(own.front(), Selection::kCallAndSource);
  selection.Show(0, Selection::kCall);
  for (const size_t i : own) selection.Show(i, Selection::kCall);
  selection.Show(std::ranges::find_if(lines, &Line::python) - lines.begin(), Selection::kCall);
  for (size_t i = 0; i < kInnermostCalls; ++i) selection.Show(i, Selection::kCall);
  for (const size_t i : own) selection.Show(i, Selection::kCallAndSource);
  for (size_t i = 0; selection.Show(i, Selection::kCall);) ++i;
  return selection.Lines();
}

std::vector<std::string> Align(const std::vector<Line>& lines, const std::string& gap) {
  const auto head = [](const Line& line) { return absl::StrCat("#", line.number, " ", line.name); };
  size_t column = 0;
  for (const Line& line : lines) {
    const size_t width = CountCharacters(head(line));
    if (line.number >= 0 && width <= kWidestColumn) column = std::max(column, width);
  }
  std::vector<std::string> rows;
  for (const Line& line : lines) {
    if (line.number < 0) {
      rows.push_back("   " + line.name);
      continue;
    }
    const size_t width = CountCharacters(head(line));
    rows.push_back(absl::StrCat(head(line), std::string(std::max(column, width) - width + 2, ' '),
                                line.location, line.is_user_code() ? "  ← your code" : ""));
    if (line.is_user_code() && !line.source.empty()) rows.push_back("       " + line.source);
  }
  if (!gap.empty()) rows.push_back(absl::StrCat("   (", gap, ")"));
  return rows;
}

std::vector<Line> CallsOfInterest(const proto::Process& process, const proto::Thread& thread) {
  std::vector<Line> lines = Expand(process, thread, Detail::kBrief);
  // Below this is the program's entry point, which may have no name.
  if (lines.size() > 2 && lines[lines.size() - 2].name.starts_with("__libc_start_main")) {
    lines.pop_back();
  }
  if (!std::ranges::all_of(lines, IsStartUp)) {
    while (lines.size() > 1 && IsStartUp(lines.back())) lines.pop_back();
  }
  return lines;
}

std::string Label(const Line& line) { return absl::StrCat(line.name, " (", line.location, ")"); }

// The innermost of the user's own, else of all.
const proto::Symbol* TellingPythonCall(const proto::Thread& thread) {
  const proto::Symbol* innermost = nullptr;
  for (const proto::Frame& frame : thread.frames()) {
    if (!frame.python() || frame.symbols().empty()) continue;
    if (IsUserCode(frame.symbols(0))) return &frame.symbols(0);
    if (innermost == nullptr) innermost = &frame.symbols(0);
  }
  return innermost;
}

}  // namespace

bool IsUserCode(const proto::Symbol& symbol) { return LibraryOf(symbol.file()).empty(); }

std::vector<std::string> BriefStack(const proto::Process& process, const proto::Thread& thread,
                                    size_t max_lines) {
  const std::vector<Line> lines =
      FoldLibraries(FoldPlumbing(FoldRecursion(CallsOfInterest(process, thread))));
  std::vector<std::string> rows = Align(lines, thread.gap());
  return rows.size() <= max_lines ? rows : Align(Shorten(lines, max_lines), "");
}

std::vector<std::string> FullStack(const proto::Process& process, const proto::Thread& thread) {
  return Align(FoldRecursion(Expand(process, thread, Detail::kFull)), thread.gap());
}

std::string DescribePosition(const proto::Process& process, const proto::Thread& thread) {
  static const LazyRE2 kRuntimeApi = {
      "^(rankwatch::(Communicator|Awaitable|Device|Job)::|Rankwatch[A-Z])"};
  if (const proto::Symbol* call = TellingPythonCall(thread)) {
    return Label(DescribePythonCall(*call, Detail::kBrief));
  }
  std::string position;
  for (const proto::Frame& frame : thread.frames()) {
    for (const proto::Symbol& symbol : frame.symbols()) {
      const Line line =
          DescribeFrame(frame, ModuleOf(process, frame), symbol, false, Detail::kBrief);
      if (RE2::PartialMatch(line.name, *kRuntimeApi)) {
        position.clear();  // What matters is who called it.
      } else if (position.empty() && line.named && !IsSystemLibrary(line) &&
                 !line.name.starts_with("std::") && !line.name.starts_with("__gthread")) {
        position = Label(line);
      }
    }
  }
  return position;
}

std::vector<std::string> CallPath(const proto::Process& process, const proto::Thread& thread) {
  const std::vector<Line> lines = CallsOfInterest(process, thread);
  std::vector<std::string> path;
  for (const Line& line : lines | std::views::reverse) {
    // The line of the innermost native call would tell apart ranks that spin in one loop.
    if (&line == &lines.front() && !line.python && !line.module.empty()) {
      path.push_back(line.named ? absl::StrCat(line.name, " (", line.module, ")") : line.module);
    } else if (PlumbingOf(line) != "std::function") {
      path.push_back(Label(line));
    }
  }
  return path;
}

uint64_t HashStack(const proto::Process& process, const proto::Thread& thread) {
  // One Python line takes different paths through the interpreter, by how often it has run.
  const bool hide_plumbing = HasPythonFrames(thread);
  uint64_t hash = 0;
  for (const proto::Frame& frame : thread.frames()) {
    if (hide_plumbing && IsPythonPlumbing(process, frame)) continue;
    if (frame.python()) {
      for (const proto::Symbol& call : frame.symbols()) {
        hash = absl::HashOf(hash, call.function(), call.file(), call.line());
      }
    } else if (const proto::Module* module = ModuleOf(process, frame)) {
      hash = absl::HashOf(hash, module->build_id().empty() ? module->path() : module->build_id());
      if (&frame != &thread.frames(0)) {
        hash = absl::HashOf(hash, frame.offset());
      } else if (!frame.symbols().empty()) {
        hash = absl::HashOf(hash, frame.symbols().rbegin()->function());
      }
    }
  }
  return hash;
}

}  // namespace rankwatch

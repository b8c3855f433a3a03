#include "report/stack_text.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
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

enum class Detail { kBrief, kFull };

// One function of a stack, real or inlined; or, without a number, a note in place of several.
struct Line {
  int64_t number = -1;
  std::string name;
  std::string location;
  std::string module;
  bool named = false;

  bool SameCallAs(const Line& other) const {
    return name == other.name && location == other.location;
  }
};

Line Note(const std::string& text) { return {.name = "… " + text}; }

std::string Frames(int64_t count) { return absl::StrCat(count, count == 1 ? " frame" : " frames"); }

Line DescribeFrame(const proto::Frame& frame, const proto::Module* module,
                   const proto::Symbol& symbol, bool inlined, Detail detail) {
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
  for (const proto::Frame& frame : thread.frames()) {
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
      folded.push_back(Note(Frames(omitted) + " omitted"));
    }
    const auto [period, end] = FindCycle(lines, i);
    if (period == 0) {
      folded.push_back(lines[i++]);
      continue;
    }
    folded.insert(folded.end(), &lines[i], &lines[i + period]);
    folded.push_back(
        Note(absl::StrCat(Frames(lines[end - 1].number - lines[i + period - 1].number),
                          " repeating the ", Frames(static_cast<int64_t>(period)), " above")));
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
  static const LazyRE2 kPython = {R"((lib)?python[\d.]*t?(\.so.*)?)"};
  if (line.name.starts_with("std::") && RE2::PartialMatch(line.name, *kFunction)) {
    return "std::function";
  }
  if (RE2::FullMatch(line.module, *kPython)) return "the Python interpreter";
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
      folded.push_back(Note(absl::StrCat(Frames(lines[fold_end - 1].number - lines[i].number + 1),
                                         " in ", plumbing)));
      i = fold_end;
    }
    while (i < end) folded.push_back(lines[i++]);
  }
  return folded;
}

std::vector<std::string> Align(const std::vector<Line>& lines, const std::string& gap) {
  std::vector<std::string> rows;
  size_t column = 0;
  for (const Line& line : lines) {
    rows.push_back(line.number < 0 ? "   " + line.name
                                   : absl::StrCat("#", line.number, " ", line.name));
    const size_t width = CountCharacters(rows.back());
    if (line.number >= 0 && width <= kWidestColumn) column = std::max(column, width);
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    if (lines[i].number < 0) continue;
    const size_t width = CountCharacters(rows[i]);
    absl::StrAppend(&rows[i], std::string(std::max(column, width) - width + 2, ' '),
                    lines[i].location);
  }
  if (!gap.empty()) rows.push_back(absl::StrCat("   (", gap, ")"));
  return rows;
}

}  // namespace

std::vector<std::string> BriefStack(const proto::Process& process, const proto::Thread& thread,
                                    size_t max_lines) {
  std::vector<Line> lines = Expand(process, thread, Detail::kBrief);
  // Below this is the program's entry point, which may have no name.
  if (lines.size() > 2 && lines[lines.size() - 2].name.starts_with("__libc_start_main")) {
    lines.pop_back();
  }
  if (!std::ranges::all_of(lines, IsStartUp)) {
    while (lines.size() > 1 && IsStartUp(lines.back())) lines.pop_back();
  }
  lines = FoldPlumbing(FoldRecursion(lines));
  if (lines.size() < max_lines) return Align(lines, thread.gap());
  lines.resize(max_lines - 1);
  lines.push_back(Note("more in the full report"));
  return Align(lines, "");
}

std::vector<std::string> FullStack(const proto::Process& process, const proto::Thread& thread) {
  return Align(FoldRecursion(Expand(process, thread, Detail::kFull)), thread.gap());
}

std::string DescribePosition(const proto::Process& process, const proto::Thread& thread) {
  static const LazyRE2 kRuntimeApi = {
      "^(rankwatch::(Communicator|Awaitable|Device|Job)::|Rankwatch[A-Z])"};
  std::string position;
  for (const proto::Frame& frame : thread.frames()) {
    for (const proto::Symbol& symbol : frame.symbols()) {
      const Line line =
          DescribeFrame(frame, ModuleOf(process, frame), symbol, false, Detail::kBrief);
      if (RE2::PartialMatch(line.name, *kRuntimeApi)) {
        position.clear();  // What matters is who called it.
      } else if (position.empty() && line.named && !IsSystemLibrary(line) &&
                 !line.name.starts_with("std::") && !line.name.starts_with("__gthread")) {
        position = absl::StrCat(line.name, " (", line.location, ")");
      }
    }
  }
  return position;
}

}  // namespace rankwatch

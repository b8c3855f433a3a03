// The input is the memory of a process from kBase on: an ELF header, its table of exports, and the
// interpreter's structures. Each seed has one version's, with a thread that is two calls deep.

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "base/text.h"
#include "signal/capture/python_stacks.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {
namespace {

constexpr uint64_t kBase = 0x10000;
constexpr int kTid = 7;

void CheckStack(const PythonRuntime& runtime, const PythonStack& stack, std::string_view input) {
  CHECK_LE(stack.frames.size(), 350u);
  for (const PythonFrame& frame : stack.frames) {
    for (const std::string& text : {frame.call.function(), frame.call.file()}) {
      CHECK_EQ(text, ToValidUtf8(text));
      CHECK_LE(text.size(), 16384u);
    }
    CHECK(frame.call.line() >= 0 && frame.omitted_before >= 0);
  }
  // The last bytes stand in for the native stack.
  RawStack native = {.frames = {{}}};
  for (const uint8_t byte : input.substr(input.size() - std::min<size_t>(input.size(), 8))) {
    native.frames.push_back(
        {.lookup_pc = runtime.evaluator.address - byte % 2, .sp = kBase + uint64_t{byte} * 16});
  }
  if (input.size() % 2 == 1) native.frames[(native.frames.size() + 1) / 2].omitted_before = 1;
  const std::vector<size_t> places = PlacePythonFrames(runtime, stack, native);
  CHECK_EQ(places.size(), stack.frames.size());
  CHECK(std::ranges::is_sorted(places));
  CHECK(places.empty() || places.back() < native.frames.size());
}

}  // namespace

void Fuzz(std::string_view input) {
  const MemoryMap map("10000-20000 r-xp 00000000 08:01 1 /bin/python3\n");
  Memory memory([input](uint64_t address, Memory::Page& page) {
    if (address - kBase >= input.size()) return false;
    input.copy(page.data(), page.size(), address - kBase);
    return true;
  });
  LoadedModules modules(map, memory);
  const auto runtime = FindPython(map, memory, modules);
  if (!runtime.ok() || !runtime->has_value()) return;
  PythonStacks stacks(**runtime, memory);
  for (const uint64_t thread_pointer : {0, kTid}) {
    CheckStack(**runtime, stacks.Read(kTid, thread_pointer), input);
  }
}

}  // namespace rankwatch

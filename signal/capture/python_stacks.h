#ifndef RANKWATCH_SIGNAL_CAPTURE_PYTHON_STACKS_H_
#define RANKWATCH_SIGNAL_CAPTURE_PYTHON_STACKS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/report.pb.h"
#include "signal/capture/memory.h"
#include "signal/capture/python_runtime.h"
#include "signal/capture/unwinder.h"

namespace rankwatch {

struct PythonFrame {
  proto::Symbol call;
  // An address inside the native frame of the evaluator that runs it; 0 if that is not known.
  uint64_t anchor = 0;
  int omitted_before = 0;
};

struct PythonStack {
  std::vector<PythonFrame> frames;  // Innermost first. Of a very deep stack, only the two ends.
  std::string gap;                  // Why it ends early.
};

// Reads the Python stacks of a process that is held still. It trusts nothing in that memory: every
// walk and every string has a bound.
class PythonStacks {
 public:
  // Both must outlive this.
  PythonStacks(const PythonRuntime& runtime, Memory& memory);

  // Empty for a thread that runs no Python. `thread_pointer` is 0 if it is not known.
  PythonStack Read(int tid, uint64_t thread_pointer);

 private:
  struct ThreadState {
    uint64_t address;
    uint64_t pthread;
    uint64_t tid;
  };
  struct Code {
    std::string name;
    std::string file;
    std::string line_table;
    int first_line;
  };

  // 0 where memory is unreadable, which ends a list as a null pointer does.
  uint64_t Word(uint64_t address) { return memory_.Read<uint64_t>(address).value_or(0); }
  void Walk(uint64_t thread_state, PythonStack& stack);
  bool IsShim(uint64_t frame);
  bool EndsBefore(uint64_t frame, uint64_t caller);
  bool HasCode(uint64_t frame);
  uint64_t CodeOf(uint64_t frame);
  proto::Symbol Describe(uint64_t frame);
  int64_t BytecodeOffset(uint64_t frame, uint64_t code);
  std::string ReadString(uint64_t object);
  std::string ReadBytes(uint64_t object);

  const PythonRuntime& runtime_;
  const PythonLayout& layout_;
  Memory& memory_;
  std::vector<ThreadState> threads_;
  std::map<uint64_t, Code> codes_;
  size_t cached_bytes_ = 0;
};

// For each Python frame, the index of the native frame that called it, so ascending. Frames that
// cannot be placed get the index of the last native frame; there must be one.
std::vector<size_t> PlacePythonFrames(const PythonRuntime& runtime, const PythonStack& python,
                                      const RawStack& native);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_PYTHON_STACKS_H_

#ifndef RANKWATCH_SIGNAL_CAPTURE_PYTHON_RUNTIME_H_
#define RANKWATCH_SIGNAL_CAPTURE_PYTHON_RUNTIME_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "signal/capture/loaded_modules.h"
#include "signal/capture/memory.h"
#include "signal/capture/memory_map.h"

namespace rankwatch {

// Where one version of CPython keeps what a stack trace needs: offsets of fields, each named after
// its structure. A field that the version lacks is 0.
struct PythonLayout {
  int minor = 0;  // Of 3.x.
  bool free_threaded = false;

  uint64_t runtime_interpreters = 0;
  uint64_t interpreter_next = 0;
  uint64_t interpreter_threads = 0;

  uint64_t thread_next = 8;
  uint64_t thread_id = 0;
  uint64_t thread_native_id = 0;
  uint64_t thread_frame = 0;
  // From 3.10 to 3.12, each call of the evaluator has a "cframe" on the C stack.
  uint64_t thread_cframe = 0;
  uint64_t cframe_previous = 0;
  uint64_t cframe_frame = 0;

  uint64_t frame_previous = 0;
  uint64_t frame_code = 0;
  uint64_t frame_instruction = 0;
  uint64_t frame_is_entry = 0;
  uint64_t frame_owner = 0;
  uint64_t frame_bytecode_copy = 0;  // Free-threaded, each thread has its own.

  uint64_t code_file = 0;
  uint64_t code_name = 0;
  uint64_t code_first_line = 0;
  uint64_t code_line_table = 0;
  uint64_t code_bytecode = 0;
  uint64_t code_bytecode_copies = 0;

  uint64_t object_type = 8;
  uint64_t bytes_size = 16;
  uint64_t bytes_data = 32;
  uint64_t string_length = 16;
  uint64_t string_state = 32;
  uint64_t string_ascii_data = 48;
};

struct PythonRuntime {
  PythonLayout layout;
  uint64_t address = 0;    // Of _PyRuntime.
  uint64_t code_type = 0;  // Of PyCode_Type.
  Export evaluator;        // _PyEval_EvalFrameDefault.
};

// Finds CPython in a process, which may be running. Nullopt if it has none; an error, worded for a
// report, if it has a version whose layout is unknown.
absl::StatusOr<std::optional<PythonRuntime>> FindPython(const MemoryMap& map, Memory& memory,
                                                        LoadedModules& modules);

// Nullopt for the versions that describe themselves, and for unknown ones.
std::optional<PythonLayout> FixedPythonLayout(int minor);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_PYTHON_RUNTIME_H_

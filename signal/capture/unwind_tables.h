#ifndef RANKWATCH_SIGNAL_CAPTURE_UNWIND_TABLES_H_
#define RANKWATCH_SIGNAL_CAPTURE_UNWIND_TABLES_H_

#include <memory>

#include "signal/capture/loaded_modules.h"
#include "signal/capture/memory.h"
#include "signal/capture/registers.h"

namespace rankwatch {

// Steps from a frame to its caller with a process's .eh_frame tables, through libunwind. It never
// guesses: libunwind's own fallbacks are discarded, so that the caller can label its guesses.
class UnwindTables {
 public:
  enum class Step {
    kFoundCaller,
    kOutermost,  // The tables say that there is no caller.
    kNoTable,
    kFailed,
  };

  // Both must outlive this.
  UnwindTables(Memory& memory, LoadedModules& modules);
  ~UnwindTables();

  // `registers[REG_RIP]` must lie inside the instruction that the frame is executing. On
  // kFoundCaller, replaces `registers` with the caller's, where it is the return address.
  Step StepToCaller(Registers& registers);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_UNWIND_TABLES_H_

#ifndef RANKWATCH_SIGNAL_CAPTURE_UNWINDER_H_
#define RANKWATCH_SIGNAL_CAPTURE_UNWINDER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/report.pb.h"
#include "signal/capture/loaded_modules.h"
#include "signal/capture/memory.h"
#include "signal/capture/memory_map.h"
#include "signal/capture/registers.h"
#include "signal/capture/unwind_tables.h"

namespace rankwatch {

struct RawFrame {
  uint64_t pc = 0;
  // Inside the instruction being executed: `pc`, or one less where that is a return address.
  uint64_t lookup_pc = 0;
  uint64_t sp = 0;  // Its part of the stack lies between this and its caller's.
  proto::Frame::Source source = proto::Frame::UNWIND_TABLE;
  int omitted_before = 0;
};

struct RawStack {
  std::vector<RawFrame> frames;  // Of a very deep stack, only the two ends.
  std::string gap;               // Why it ends early.
};

// Walks the stacks of one process, damaged ones too. Where unwind tables fail, it tries the frame
// pointer and then scans the stack, and marks the frames so found.
class Unwinder {
 public:
  // All must outlive this.
  Unwinder(const MemoryMap& map, Memory& memory, LoadedModules& modules)
      : map_(map), memory_(memory), tables_(memory, modules) {}

  RawStack Unwind(const Registers& registers);

 private:
  struct Position {
    Registers registers;
    bool interrupted;  // Its PC is the instruction itself, not a return address.
    proto::Frame::Source source;

    uint64_t pc() const { return registers[REG_RIP]; }
    uint64_t sp() const { return registers[REG_RSP]; }
    uint64_t lookup_pc() const { return interrupted ? pc() : pc() - 1; }
  };

  UnwindTables::Step StepWithoutGuessing(Position& position);
  std::optional<Position> FollowFramePointer(const Position& from);
  std::optional<Position> Scan(const Position& from);
  std::optional<Position> CallerAt(uint64_t slot, const Position& from,
                                   proto::Frame::Source source);
  bool LeadsToOutermostFrame(Position position);
  bool FollowsCallInstruction(uint64_t address);
  bool IsSignalReturn(uint64_t pc);

  const MemoryMap& map_;
  Memory& memory_;
  UnwindTables tables_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_UNWINDER_H_

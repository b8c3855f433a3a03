#include "signal/capture/unwinder.h"

#include <array>
#include <cstddef>
#include <deque>

namespace rankwatch {
namespace {

using Step = UnwindTables::Step;

constexpr uint64_t kWord = 8;
constexpr size_t kInnermostFramesKept = 200;
constexpr size_t kOutermostFramesKept = 50;
// More than the smallest frames that fit in the default stack of 8 MiB.
constexpr int kMaxFrames = 600000;
constexpr int kMaxGuesses = 128;
constexpr uint64_t kMaxScanBytes = uint64_t{256} << 10;
constexpr int kMaxScanCandidates = 64;
constexpr int kTrialFrames = 128;

}  // namespace

RawStack Unwinder::Unwind(const Registers& registers) {
  RawStack stack = {.gap = "the stack is too deep to follow to its end"};
  std::deque<RawFrame> outermost;
  int omitted = 0;
  int guesses = 0;
  Position position = {registers, true, proto::Frame::UNWIND_TABLE};
  for (int depth = 0; depth < kMaxFrames; ++depth) {
    const RawFrame frame = {position.pc(), position.lookup_pc(), position.sp(), position.source};
    if (stack.frames.size() < kInnermostFramesKept) {
      stack.frames.push_back(frame);
    } else if (outermost.push_back(frame); outermost.size() > kOutermostFramesKept) {
      outermost.pop_front();
      ++omitted;
    }

    const Step step = StepWithoutGuessing(position);
    if (step == Step::kFoundCaller) continue;
    if (step == Step::kOutermost) {
      stack.gap.clear();
      break;
    }
    std::optional<Position> guess;
    if (++guesses <= kMaxGuesses) {
      if (step == Step::kNoTable) guess = FollowFramePointer(position);
      if (!guess) guess = Scan(position);
    }
    if (!guess) {
      stack.gap = step == Step::kNoTable ? "the last frame has no unwind table"
                                         : "the rest of the stack is overwritten or unreadable";
      break;
    }
    position = *guess;
  }
  if (omitted > 0) outermost.front().omitted_before = omitted;
  stack.frames.insert(stack.frames.end(), outermost.begin(), outermost.end());
  return stack;
}

Step Unwinder::StepWithoutGuessing(Position& position) {
  if (IsSignalReturn(position.pc())) {
    const auto saved = memory_.Read<Registers>(position.sp() + offsetof(ucontext_t, uc_mcontext));
    if (!saved) return Step::kFailed;
    position = {*saved, true, proto::Frame::UNWIND_TABLE};
    return Step::kFoundCaller;
  }
  if (!map_.IsExecutable(position.lookup_pc())) {
    // A call through a bad pointer has pushed its return address, and done nothing else.
    const auto caller = CallerAt(position.sp(), position, proto::Frame::UNWIND_TABLE);
    if (!caller) return Step::kFailed;
    position = *caller;
    return Step::kFoundCaller;
  }
  Registers registers = position.registers;
  registers[REG_RIP] = position.lookup_pc();
  const Step step = tables_.StepToCaller(registers);
  if (step != Step::kFoundCaller) return step;
  // Only vfork and its like return to a caller without popping anything.
  const bool advanced = registers[REG_RSP] > position.sp() ||
                        (position.interrupted && registers[REG_RSP] == position.sp());
  if (!advanced || !map_.IsExecutable(registers[REG_RIP] - 1)) return Step::kFailed;
  position = {registers, false, proto::Frame::UNWIND_TABLE};
  return Step::kFoundCaller;
}

std::optional<Unwinder::Position> Unwinder::CallerAt(uint64_t slot, const Position& from,
                                                     proto::Frame::Source source) {
  const std::optional<uint64_t> address = memory_.Read<uint64_t>(slot);
  if (!address || !FollowsCallInstruction(*address)) return std::nullopt;
  Position caller = {from.registers, false, source};
  caller.registers[REG_RIP] = *address;
  caller.registers[REG_RSP] = slot + kWord;
  return caller;
}

std::optional<Unwinder::Position> Unwinder::FollowFramePointer(const Position& from) {
  const uint64_t frame = from.registers[REG_RBP];
  if (frame < from.sp() || frame - from.sp() > kMaxScanBytes) return std::nullopt;
  std::optional<Position> caller = CallerAt(frame + kWord, from, proto::Frame::FRAME_POINTER);
  if (caller) caller->registers[REG_RBP] = memory_.Read<uint64_t>(frame).value_or(0);
  return caller;
}

// A stack is full of the return addresses of calls that ended long ago. Those from which the
// tables lead to the outermost frame are far more likely to be live.
std::optional<Unwinder::Position> Unwinder::Scan(const Position& from) {
  std::optional<Position> first;
  int candidates = 0;
  const uint64_t start = from.sp() & ~(kWord - 1);
  const Mapping* stack = map_.FindAtOrAbove(start);
  if (stack == nullptr) return std::nullopt;
  for (uint64_t slot = start;
       slot < stack->end && slot - start < kMaxScanBytes && candidates < kMaxScanCandidates;
       slot += kWord) {
    std::optional<Position> caller = CallerAt(slot, from, proto::Frame::STACK_SCAN);
    if (!caller) continue;
    ++candidates;
    if (LeadsToOutermostFrame(*caller)) return caller;
    // The callee may have saved the caller's frame pointer next to the return address.
    caller->registers[REG_RBP] = memory_.Read<uint64_t>(slot - kWord).value_or(0);
    if (LeadsToOutermostFrame(*caller)) return caller;
    if (!first) first = caller;
  }
  return first;
}

bool Unwinder::LeadsToOutermostFrame(Position position) {
  for (int depth = 0; depth < kTrialFrames; ++depth) {
    const Step step = StepWithoutGuessing(position);
    if (step != Step::kFoundCaller) return step == Step::kOutermost;
  }
  return true;
}

bool Unwinder::FollowsCallInstruction(uint64_t address) {
  constexpr size_t kLongestCall = 7;
  if (!map_.IsExecutable(address - 1)) return false;
  const auto code = memory_.Read<std::array<uint8_t, kLongestCall>>(address - kLongestCall);
  if (!code) return false;
  if ((*code)[kLongestCall - 5] == 0xE8) return true;  // call rel32
  for (const size_t length : {2, 3, 4, 6, 7}) {        // call r/m64, which is FF /2
    const size_t opcode = kLongestCall - length;
    if ((*code)[opcode] == 0xFF && ((*code)[opcode + 1] & 0x38) == 0x10) return true;
  }
  return false;
}

bool Unwinder::IsSignalReturn(uint64_t pc) {
  // mov $SYS_rt_sigreturn, %rax; syscall
  using Code = std::array<uint8_t, 9>;
  constexpr Code kSignalReturn = {0x48, 0xC7, 0xC0, 0x0F, 0x00, 0x00, 0x00, 0x0F, 0x05};
  return map_.IsExecutable(pc) && memory_.Read<Code>(pc) == kSignalReturn;
}

}  // namespace rankwatch

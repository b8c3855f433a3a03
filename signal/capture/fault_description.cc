#include "signal/capture/fault_description.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"

namespace rankwatch {
namespace {

constexpr uint64_t kNullPageBytes = 4096;
// How far from the stack pointer a function touches its own frame, in all but extreme cases.
constexpr uint64_t kNearStackPointer = uint64_t{64} << 10;
constexpr uint64_t kLargestFrame = uint64_t{64} << 20;

// From the processor's exception number and page-fault error code.
enum class Access { kUnknown, kRead, kWrite, kExecute };
Access AccessOf(const Registers& registers) {
  constexpr uint64_t kPageFault = 14;
  constexpr uint64_t kWriteBit = 0x2;
  constexpr uint64_t kFetchBit = 0x10;
  if (registers[REG_TRAPNO] != kPageFault) return Access::kUnknown;
  if ((registers[REG_ERR] & kFetchBit) != 0) return Access::kExecute;
  return (registers[REG_ERR] & kWriteBit) != 0 ? Access::kWrite : Access::kRead;
}

const char* Verb(Access access) {
  switch (access) {
    case Access::kRead:
      return "read of";
    case Access::kWrite:
      return "write to";
    case Access::kExecute:
      return "jump to";
    case Access::kUnknown:
      break;
  }
  return "access to";
}

// The fault is in the current frame, and that has left its stack at the low end.
bool IsStackOverflow(uint64_t address, uint64_t stack_pointer, const MemoryMap& map) {
  if (address < kNullPageBytes || address + kNearStackPointer < stack_pointer) return false;
  const Mapping* own = map.Find(stack_pointer);
  if (own != nullptr && own->writable) return address < own->start;
  if (address > stack_pointer + kLargestFrame) return false;
  const Mapping* above = map.FindAtOrAbove(address);
  while (above != nullptr && !above->readable) above = map.FindAtOrAbove(above->end);
  return above != nullptr && above->writable && above->start > address &&
         above->start - address < kLargestFrame;
}

std::string DescribeBadAccess(uint64_t address, Access access, const MemoryMap& map) {
  if (address == 0) return absl::StrCat(Verb(access), " null pointer");
  if (address < kNullPageBytes) {
    return absl::StrFormat("%s null pointer + %#x", Verb(access), address);
  }
  const Mapping* mapping = map.Find(address);
  if (mapping == nullptr) return absl::StrFormat("%s unmapped address %#x", Verb(access), address);
  const char* kind = "protected";
  if (mapping->readable && access == Access::kWrite) kind = "read-only";
  if (mapping->readable && access == Access::kExecute) kind = "non-executable";
  return absl::StrFormat("%s %s address %#x%s%s", Verb(access), kind, address,
                         mapping->path.empty() ? "" : " in ", BaseName(mapping->path));
}

std::string DescribeBusError(uint64_t address, Access access, const Mapping& mapping) {
  const uint64_t offset = mapping.file_offset + (address - mapping.start);
  std::string text = absl::StrCat(Verb(access), " byte ", offset, " of ", mapping.path);
  struct stat file = {};
  if (mapping.deleted) {
    text += " (deleted)";
  } else if (stat(mapping.path.c_str(), &file) == 0 &&
             offset >= static_cast<uint64_t>(file.st_size)) {
    absl::StrAppend(&text, ", which is only ", file.st_size, " bytes long");
  }
  // memfd and System V segments have names that only look like paths.
  struct statvfs disk = {};
  if (!mapping.path.starts_with("/memfd:") && !mapping.path.starts_with("/SYSV") &&
      statvfs(std::filesystem::path(mapping.path).parent_path().c_str(), &disk) == 0) {
    absl::StrAppend(&text, "; its file system ", disk.f_bavail == 0 ? "is full, with " : "has ",
                    FormatBytes(disk.f_bavail * disk.f_frsize), " free of ",
                    FormatBytes(disk.f_blocks * disk.f_frsize));
  }
  return text;
}

const char* DescribeCode(int signal, int code) {
  switch (signal) {
    case SIGFPE:
      if (code == FPE_INTDIV) return "integer division by zero, or its overflow";
      if (code == FPE_FLTDIV) return "floating-point division by zero";
      if (code == FPE_FLTOVF) return "floating-point overflow";
      if (code == FPE_FLTINV) return "invalid floating-point operation";
      return "arithmetic error";
    case SIGILL:
      return "illegal instruction";
    case SIGTRAP:
      return "breakpoint or trap instruction";
    case SIGSYS:
      return "forbidden system call";
    case SIGBUS:
      if (code == BUS_MCEERR_AR || code == BUS_MCEERR_AO) return "hardware memory error";
      if (code == BUS_ADRALN) return "misaligned access";
      [[fallthrough]];
    case SIGSEGV:
      // The processor reports no address for these.
      return code == SI_KERNEL ? "use of a corrupt or misaligned pointer" : "invalid memory access";
    default:
      return "";
  }
}

}  // namespace

Registers RegistersOf(const proto::FaultSnapshot& snapshot) {
  Registers registers = {};
  std::copy_n(snapshot.registers().begin(), std::min<int>(NGREG, snapshot.registers_size()),
              registers.begin());
  return registers;
}

proto::Fault DescribeFault(const proto::FaultSnapshot& snapshot, const MemoryMap& map) {
  proto::Fault fault;
  *fault.mutable_signal() = snapshot.signal();
  fault.set_tid(snapshot.tid());
  fault.set_message(ToValidUtf8(absl::StripAsciiWhitespace(snapshot.abort_message())));
  const Registers registers = RegistersOf(snapshot);
  for (const auto& [index, name] : kGeneralRegisters) {
    proto::Register& value = *fault.add_registers();
    value.set_name(name);
    value.set_value(registers[index]);
  }
  if (snapshot.signal().has_sender()) return fault;

  const int signal = snapshot.signal().number();
  const int code = snapshot.signal().code();
  const uint64_t address = snapshot.address();
  const Access access = AccessOf(registers);
  const Mapping* mapping = map.Find(address);
  std::string description = DescribeCode(signal, code);
  if (code != SI_KERNEL) fault.set_address(address);
  if (signal == SIGSEGV && code != SI_KERNEL) {
    fault.set_stack_overflow(access != Access::kExecute &&
                             IsStackOverflow(address, registers[REG_RSP], map));
    description =
        fault.stack_overflow() ? "stack overflow" : DescribeBadAccess(address, access, map);
  } else if (signal == SIGBUS && code == BUS_ADRERR && mapping != nullptr && mapping->IsFile()) {
    fault.set_mapped_file(ToValidUtf8(mapping->path));
    description = DescribeBusError(address, access, *mapping);
  }
  fault.set_description(ToValidUtf8(description));
  return fault;
}

}  // namespace rankwatch

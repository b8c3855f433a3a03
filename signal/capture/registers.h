#ifndef RANKWATCH_SIGNAL_CAPTURE_REGISTERS_H_
#define RANKWATCH_SIGNAL_CAPTURE_REGISTERS_H_

#include <sys/ucontext.h>

#include <array>
#include <cstdint>

namespace rankwatch {

// A thread's x86-64 registers, indexed like mcontext_t: REG_RIP, REG_RSP...
using Registers = std::array<uint64_t, NGREG>;

struct NamedRegister {
  int index;
  const char* name;
};

// In DWARF's order, which is also libunwind's.
inline constexpr std::array<NamedRegister, 17> kGeneralRegisters = {{
    {REG_RAX, "rax"},
    {REG_RDX, "rdx"},
    {REG_RCX, "rcx"},
    {REG_RBX, "rbx"},
    {REG_RSI, "rsi"},
    {REG_RDI, "rdi"},
    {REG_RBP, "rbp"},
    {REG_RSP, "rsp"},
    {REG_R8, "r8"},
    {REG_R9, "r9"},
    {REG_R10, "r10"},
    {REG_R11, "r11"},
    {REG_R12, "r12"},
    {REG_R13, "r13"},
    {REG_R14, "r14"},
    {REG_R15, "r15"},
    {REG_RIP, "rip"},
}};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_REGISTERS_H_

// The frame of the `fault` program: `fault NAME RANK [ARGUMENT]` has RANK commit the named fault
// once all other ranks are waiting for it.

#ifndef RANKWATCH_TESTS_FAULTS_FAULT_H_
#define RANKWATCH_TESTS_FAULTS_FAULT_H_

#include <string>

namespace faults {

using Fault = void (*)(const std::string& argument);

// Returns a dummy, so that it can initialize a static.
bool Register(const char* name, Fault fault) noexcept;

// The optimizer cannot see through these.
inline int* volatile null_pointer = nullptr;
inline volatile int sink = 0;

[[gnu::noinline]] void ReadNull();

}  // namespace faults

// Defines a fault. The program is built without tail calls, so its function stays on the stack.
#define FAULT(name)                                                          \
  [[gnu::noinline]] void name([[maybe_unused]] const std::string& argument); \
  const bool k##name##Registered = ::faults::Register(#name, name);          \
  void name([[maybe_unused]] const std::string& argument)

#endif  // RANKWATCH_TESTS_FAULTS_FAULT_H_

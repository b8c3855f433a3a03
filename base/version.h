#ifndef RANKWATCH_BASE_VERSION_H_
#define RANKWATCH_BASE_VERSION_H_

namespace rankwatch {

// The packages take theirs from this line.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_VERSION_H_

// The faults that `rankwatch run --inject` stages.

#ifndef RANKWATCH_PROGRESS_FAULT_H_
#define RANKWATCH_PROGRESS_FAULT_H_

#include <cstdint>

namespace rankwatch {

// Numbered for the progress record: only append.
enum class InjectedFault : uint32_t { kSegv = 1, kKill, kStop, kHang };

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_FAULT_H_

#ifndef RANKWATCH_BASE_HUGE_PAGES_H_
#define RANKWATCH_BASE_HUGE_PAGES_H_

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace rankwatch {

// Asks the kernel to back a large allocation with huge pages, which makes passes over it faster.
// Call it before the first write. It is only advice, so it cannot fail.
inline void PreferHugePages(void* memory, size_t bytes) {
  constexpr uintptr_t kHugePageBytes = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = (start + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
  const uintptr_t end = (start + bytes) / kHugePageBytes * kHugePageBytes;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_HUGE_PAGES_H_

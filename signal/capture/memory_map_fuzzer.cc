#include <cstdint>
#include <string_view>

#include "absl/log/check.h"
#include "signal/capture/memory_map.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {

void Fuzz(std::string_view input) {
  const MemoryMap map(input);
  uint64_t end = 0;
  for (const Mapping& mapping : map.mappings()) {
    CHECK(end <= mapping.start && mapping.start < mapping.end);
    CHECK(map.Find(mapping.start) == &mapping && map.Find(mapping.end - 1) == &mapping);
    CHECK(map.FindAtOrAbove(end) == &mapping);
    CHECK_EQ(map.Find(end) != nullptr, end == mapping.start);
    end = mapping.end;
  }
  CHECK(map.FindAtOrAbove(end) == nullptr);
}

}  // namespace rankwatch

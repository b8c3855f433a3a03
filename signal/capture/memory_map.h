#ifndef RANKWATCH_SIGNAL_CAPTURE_MEMORY_MAP_H_
#define RANKWATCH_SIGNAL_CAPTURE_MEMORY_MAP_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rankwatch {

struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t file_offset = 0;
  bool readable = false;
  bool writable = false;
  bool executable = false;
  bool deleted = false;  // The file has since been removed or replaced.
  std::string path;      // Or "[stack]" and the like; empty if anonymous.

  bool IsFile() const { return path.starts_with('/'); }
};

// The address space of a process.
class MemoryMap {
 public:
  // Reads the format of /proc/PID/maps, and skips lines that are damaged or out of order.
  explicit MemoryMap(std::string_view text);

  const std::vector<Mapping>& mappings() const { return mappings_; }

  // The mapping that holds `address`, or null.
  const Mapping* Find(uint64_t address) const;
  // The first mapping that ends above `address`, or null.
  const Mapping* FindAtOrAbove(uint64_t address) const;

  bool IsExecutable(uint64_t address) const;

 private:
  std::vector<Mapping> mappings_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_MEMORY_MAP_H_

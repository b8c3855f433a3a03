#ifndef RANKWATCH_SIGNAL_CAPTURE_LOADED_MODULES_H_
#define RANKWATCH_SIGNAL_CAPTURE_LOADED_MODULES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "signal/capture/memory.h"
#include "signal/capture/memory_map.h"

namespace rankwatch {

// An executable or library, as it is in memory: its file may have been replaced since.
struct LoadedModule {
  std::string path;
  std::string build_id;       // Hexadecimal; empty if it has none.
  bool deleted = false;       // `path` is no longer this file.
  uint64_t bias = 0;          // An address in memory, less the same address in the file.
  uint64_t eh_frame_hdr = 0;  // Its address in memory; 0 if there is none.
  uint64_t dynamic = 0;       // The same, of its dynamic section.
};

struct Export {
  uint64_t address = 0;  // In memory.
  uint64_t size = 0;
};

// Looks in the module's dynamic symbol table, which stripping leaves alone.
std::optional<Export> FindExport(Memory& memory, const LoadedModule& module, std::string_view name);

// Finds the module at an address, reading each module's headers on first use.
class LoadedModules {
 public:
  // Both must outlive this.
  LoadedModules(const MemoryMap& map, Memory& memory) : map_(map), memory_(memory) {}

  // Null unless `address` is code from a file or the vDSO. The result lives as long as this.
  const LoadedModule* Find(uint64_t address);

 private:
  LoadedModule Load(const Mapping& first);

  const MemoryMap& map_;
  Memory& memory_;
  std::map<uint64_t, LoadedModule> by_start_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_LOADED_MODULES_H_

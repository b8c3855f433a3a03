#ifndef RANKWATCH_SIGNAL_CAPTURE_MEMORY_H_
#define RANKWATCH_SIGNAL_CAPTURE_MEMORY_H_

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "signal/capture/memory_map.h"

namespace rankwatch {

// Another process's memory, through a bounded cache of pages. An unwinder reads word by word, and
// a system call for each would take most of its time.
class Memory {
 public:
  static constexpr uint64_t kPageBytes = 4096;
  using Page = std::array<char, kPageBytes>;
  using PageReader = std::function<bool(uint64_t page_address, Page&)>;

  // A living process. Nullopt if we may not read it.
  static std::optional<Memory> OfProcess(pid_t pid, const MemoryMap& map);

  // A copy of one stack, with everything else read from the mapped files. `map` must outlive this.
  static Memory OfSnapshot(uint64_t stack_address, std::string stack, const MemoryMap& map);

  explicit Memory(PageReader reader) : reader_(std::move(reader)) {}

  // False unless every byte could be read.
  bool ReadBytes(uint64_t address, void* destination, size_t size);

  template <typename T>
  std::optional<T> Read(uint64_t address) {
    T value;
    return ReadBytes(address, &value, sizeof(value)) ? std::optional(value) : std::nullopt;
  }

  // Copies a range now, for all later reads, whatever the process does meanwhile. Returns false,
  // and copies nothing, if that would exceed a budget for all such copies.
  bool Keep(uint64_t start, uint64_t end);

  // Drops what is cached, because the process has run since.
  void Forget() { pages_.clear(); }

 private:
  const Page* FetchPage(uint64_t page_address);

  PageReader reader_;
  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages_;  // Null where unreadable.
  std::unordered_map<uint64_t, Page> kept_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_MEMORY_H_

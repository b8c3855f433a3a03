#ifndef RANKWATCH_LAUNCHER_HOST_MEMORY_METER_H_
#define RANKWATCH_LAUNCHER_HOST_MEMORY_METER_H_

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"

namespace rankwatch {

// Reads the memory of the control group that holds this process, in version 1 or 2, and without one
// that of the host. Never blocks.
class MemoryMeter {
 public:
  // `root` stands for "/".
  explicit MemoryMeter(std::filesystem::path root = "/");

  // What the kernel cannot reclaim, which leaves out the page cache.
  uint64_t Used() const;
  // The lowest of the group and those above it.
  std::optional<uint64_t> Limit() const;

  // How many processes the kernel has killed for want of memory, and the file that says so.
  uint64_t OomKills() const;
  std::string OomKillSource() const { return counter_.filename(); }

 private:
  std::filesystem::path root_;
  std::filesystem::path group_;  // Empty without one.
  bool is_version_1_ = false;
  std::filesystem::path counter_;
};

// The victims of the out-of-memory killer from now on. Only the kernel's log names them, which
// most clusters keep from their users, and only by their pids outside all containers.
class OomVictims {
 public:
  OomVictims();

  // Those since the last call. Never blocks.
  std::vector<pid_t> Take();

 private:
  UniqueFd log_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_MEMORY_METER_H_

// Blocking file operations. An event loop calls them only on files in /proc.

#ifndef RANKWATCH_BASE_FILES_H_
#define RANKWATCH_BASE_FILES_H_

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace rankwatch {

// Returns the whole file, or OutOfRange if it holds more than `limit` bytes.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t limit);

// Writes all of `data`, waiting where `fd` is non-blocking.
absl::Status WriteAll(int fd, std::string_view data);

// Readers of `path` see the old contents or the new ones, never a part.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view data);

// A path through which other processes of this user can open our descriptor `fd`.
std::string PathOfDescriptor(int fd);

struct Pipe {
  UniqueFd read;   // Non-blocking, for an event loop.
  UniqueFd write;  // Blocking, for a child.
};
absl::StatusOr<Pipe> MakePipe();

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_FILES_H_

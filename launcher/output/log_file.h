#ifndef RANKWATCH_LAUNCHER_OUTPUT_LOG_FILE_H_
#define RANKWATCH_LAUNCHER_OUTPUT_LOG_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "base/unique_fd.h"

namespace rankwatch {

// A log that keeps its newest bytes: at `max_bytes` it moves to PATH.1, replacing what was there,
// and starts again. It is created, with its folders, by the first Append. Blocking.
class LogFile {
 public:
  LogFile(std::filesystem::path path, uint64_t max_bytes)
      : path_(std::move(path)), max_bytes_(max_bytes) {}

  // May succeed again after a failure: a full disk can be cleared.
  absl::Status Append(std::string_view bytes);

 private:
  absl::Status Open();

  const std::filesystem::path path_;
  const uint64_t max_bytes_;
  UniqueFd fd_;
  uint64_t size_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_OUTPUT_LOG_FILE_H_

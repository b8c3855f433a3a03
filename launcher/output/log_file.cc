#include "launcher/output/log_file.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <string>

#include "base/files.h"
#include "base/status_macros.h"

namespace rankwatch {

absl::Status LogFile::Open() {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
  fd_.Reset(open(path_.c_str(), kFlags, 0666));
  if (!fd_.valid() && errno == ENOENT) {
    std::error_code ignored;  // The open then fails, and says why.
    std::filesystem::create_directories(path_.parent_path(), ignored);
    fd_.Reset(open(path_.c_str(), kFlags, 0666));
  }
  size_ = 0;
  return fd_.valid() ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot create a log");
}

absl::Status LogFile::Append(std::string_view bytes) {
  do {
    if (size_ == max_bytes_) {
      if (rename(path_.c_str(), (path_.string() + ".1").c_str()) != 0 && errno != ENOENT) {
        return absl::ErrnoToStatus(errno, "cannot rotate a log");
      }
      fd_.Reset();
    }
    if (!fd_.valid()) RW_RETURN_IF_ERROR(Open());
    const std::string_view part = bytes.substr(0, max_bytes_ - size_);
    RW_RETURN_IF_ERROR(WriteAll(fd_.get(), part));
    size_ += part.size();
    bytes.remove_prefix(part.size());
  } while (!bytes.empty());
  return absl::OkStatus();
}

}  // namespace rankwatch

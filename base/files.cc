#include "base/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "absl/strings/str_cat.h"

namespace rankwatch {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t limit) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info = {};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open " + path.string());
  }
  std::string contents;
  while (std::max<size_t>(contents.size(), info.st_size) <= limit) {
    if (contents.empty()) contents.reserve(info.st_size);
    char buffer[16384];
    const ssize_t size = TEMP_FAILURE_RETRY(read(fd.get(), buffer, sizeof(buffer)));
    if (size < 0) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
    if (size == 0) return contents;
    contents.append(buffer, size);
  }
  return absl::OutOfRangeError(
      absl::StrCat(path.string(), " is larger than the limit of ", limit, " bytes"));
}

absl::Status WriteAll(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = write(fd, data.data(), data.size());
    if (written >= 0) {
      data.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable = {.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return absl::ErrnoToStatus(errno, "cannot write");
    }
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view data) {
  const std::string temporary = absl::StrCat(path.string(), ".", getpid(), ".tmp");
  UniqueFd fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  // A network file system may report a full disk only on close.
  if (fd.valid() && WriteAll(fd.get(), data).ok() && close(fd.Release()) == 0 &&
      rename(temporary.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  unlink(temporary.c_str());
  return absl::ErrnoToStatus(error, "cannot write " + path.string());
}

std::string PathOfDescriptor(int fd) { return absl::StrCat("/proc/", getpid(), "/fd/", fd); }

absl::StatusOr<Pipe> MakePipe() {
  int fds[2];
  if (pipe2(fds, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot create a pipe");
  fcntl(fds[0], F_SETFL, O_NONBLOCK);
  return Pipe{UniqueFd(fds[0]), UniqueFd(fds[1])};
}

}  // namespace rankwatch

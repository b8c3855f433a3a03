#include "examples/train/data_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace rankwatch {

absl::Status BadData(const std::filesystem::path& path, std::string_view problem) {
  return absl::FailedPreconditionError(absl::StrCat(path.string(), ": ", problem));
}

absl::StatusOr<std::string> ReadDataFile(const std::filesystem::path& path, size_t limit) {
  absl::Status too_large = BadData(path, absl::StrCat("it holds more than the limit of ",
                                                      FormatBytes(limit), "; use a part of it"));
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  // Each rank reads it, so a pipe will not do.
  if (error) {
    return BadData(path,
                   error == std::errc::not_supported ? "it is not a plain file" : error.message());
  }
  if (size > limit) return too_large;
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (file == nullptr) return BadData(path, std::strerror(errno));

  std::string contents;
  std::string chunk(size_t{1} << 20, '\0');
  int code = Z_OK;
  // Asked after each read, since the next one forgets that the data ended early.
  while (code == Z_OK && gzeof(file.get()) == 0) {
    const int count = std::max(gzread(file.get(), chunk.data(), chunk.size()), 0);
    if (contents.size() + count > limit) return too_large;
    contents.append(chunk, 0, count);
    gzerror(file.get(), &code);
  }
  if (code == Z_OK) return contents;
  if (code == Z_ERRNO) return BadData(path, std::strerror(errno));
  return BadData(path,
                 absl::StrCat("the gzip data is ", code == Z_BUF_ERROR ? "truncated" : "damaged",
                              "; fetch the file again"));
}

}  // namespace rankwatch

#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "launcher/commands/bundle_file.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

// Without this, nearly every mutation of a header would be refused for its checksum alone.
std::string WithRightChecksums(std::string tar) {
  constexpr size_t kBlock = 512;
  constexpr size_t kChecksum = 148;
  constexpr size_t kMagic = 257;
  for (size_t at = 0; at + kBlock <= tar.size(); at += kBlock) {
    if (tar.compare(at + kMagic, 5, "ustar") != 0) continue;
    tar.replace(at + kChecksum, 8, 8, ' ');
    unsigned sum = 0;
    for (const unsigned char byte : std::string_view(tar).substr(at, kBlock)) sum += byte;
    tar.replace(at + kChecksum, 7, absl::StrFormat("%06o%c", sum, '\0'));
  }
  return tar;
}

// Reads from two folders down, where an entry named "../x" would show.
absl::StatusOr<std::string> ReadAndExpectNoNewFile(std::string_view bytes) {
  const fs::path top = fs::path(std::getenv("TEST_TMPDIR")) / "bundles";
  const fs::path before = fs::current_path();
  fs::create_directories(top / "a/b");
  fs::current_path(top / "a/b");
  CHECK_OK(WriteFileAtomically("bundle", bytes));
  absl::StatusOr<std::string> report = ReadBundledReport("bundle");
  CHECK_EQ(fs::file_size("bundle"), bytes.size());
  fs::current_path(before);
  CHECK_EQ(std::distance(fs::recursive_directory_iterator(top), {}), 3);
  return report;
}

}  // namespace

void Fuzz(std::string_view input) {
  const auto report = ReadAndExpectNoNewFile(WithRightChecksums(std::string(input)));
  // Nothing comes out of a plain tar file that was not in it.
  if (report.ok() && !input.starts_with("\x1F\x8B")) CHECK_LE(report->size(), input.size());

  const auto packed = PackBundle({.files = {{"report.json", std::string(input)}}});
  CHECK_OK(packed);
  CHECK(ReadAndExpectNoNewFile(*packed) == absl::StatusOr<std::string>(input));
}

}  // namespace rankwatch

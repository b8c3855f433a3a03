// For tests that must get past the checksum of a file that rankwatch did not write.

#ifndef RANKWATCH_RUNTIME_TRAINING_SEALED_FILE_H_
#define RANKWATCH_RUNTIME_TRAINING_SEALED_FILE_H_

#include <cstdint>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"

namespace rankwatch {

// Gives a safetensors file the checksum that docs/formats.md describes, if it has room for one.
inline std::string Sealed(std::string file) {
  constexpr size_t kAt = 8 + std::string_view(R"({"__metadata__":{"crc32c":")").size();
  constexpr size_t kDigits = 8;
  if (file.size() < kAt + kDigits) return file;
  file.erase(kAt, kDigits);
  file.insert(kAt, absl::StrFormat("%08x", static_cast<uint32_t>(absl::ComputeCrc32c(file))));
  return file;
}

// A sealed file with this JSON after the checksum, and no data.
inline std::string SealedHeader(std::string_view rest) {
  const std::string header = R"({"__metadata__":{"crc32c":"00000000")" + std::string(rest);
  const uint64_t length = header.size();
  return Sealed(std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header);
}

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_SEALED_FILE_H_

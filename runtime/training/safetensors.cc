#include "runtime/training/safetensors.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace rankwatch {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

constexpr size_t kLengthBytes = sizeof(uint64_t);
// The format allows 100 MB, but parsed JSON can take 50 times its size.
constexpr size_t kMaxHeaderBytes = size_t{16} << 20;
// The checksum comes first, at a fixed place. It is of the file without these eight digits.
constexpr std::string_view kOpening = R"({"__metadata__":{"crc32c":")";
constexpr size_t kChecksumAt = kLengthBytes + kOpening.size();
constexpr size_t kChecksumDigits = 8;

std::string Quote(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    const bool is_plain = c >= ' ' && c != '"' && c != '\\';
    quoted += is_plain ? std::string(1, c) : absl::StrFormat("\\u%04x", c);
  }
  return quoted + "\"";
}

std::string Checksum(const std::vector<std::string_view>& parts) {
  absl::crc32c_t crc = absl::ComputeCrc32c(parts[0].substr(0, kChecksumAt));
  crc = absl::ExtendCrc32c(crc, parts[0].substr(kChecksumAt + kChecksumDigits));
  for (size_t i = 1; i < parts.size(); ++i) crc = absl::ExtendCrc32c(crc, parts[i]);
  return absl::StrFormat("%08x", static_cast<uint32_t>(crc));
}

absl::Status WriteAndSync(const std::filesystem::path& path,
                          const std::vector<std::string_view>& parts) {
  UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "cannot create it");
  for (const std::string_view part : parts) RW_RETURN_IF_ERROR(WriteAll(fd.get(), part));
  // A network file system may report a full disk only now.
  if (fsync(fd.get()) != 0 || close(fd.Release()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot sync it");
  }
  return absl::OkStatus();
}

const Value& Field(const Value& object, const char* name) {
  const auto entry = object.struct_value().fields().find(name);
  return entry != object.struct_value().fields().end() ? entry->second : Value::default_instance();
}

// Negative where it is no whole number in range.
std::vector<int64_t> Integers(const Value& list) {
  std::vector<int64_t> integers;
  for (const Value& each : list.list_value().values()) {
    const double number = each.number_value();
    const bool is_whole = each.has_number_value() && number == std::floor(number);
    integers.push_back(is_whole && number >= 0 && number < 0x1p53 ? static_cast<int64_t>(number)
                                                                  : -1);
  }
  return integers;
}

// Everything before the tensors' bytes, which are added to `parts`. The checksum is left at zero.
std::string HeaderOf(const TensorFile& file, std::vector<std::string_view>& parts) {
  std::string header = absl::StrCat(std::string(kLengthBytes, '\0'), kOpening,
                                    std::string(kChecksumDigits, '0'), "\"");
  for (const auto& [name, value] : file.metadata) {
    absl::StrAppend(&header, ",", Quote(name), ":", Quote(value));
  }
  header += "}";
  size_t offset = 0;
  // The wider type first, so that every tensor is aligned.
  for (const bool wide : {true, false}) {
    for (const auto& [name, tensor] : file.tensors) {
      if ((tensor.type == "I64") != wide) continue;
      absl::StrAppendFormat(&header, R"(,%s:{"dtype":%s,"shape":[%s],"data_offsets":[%d,%d]})",
                            Quote(name), Quote(tensor.type), absl::StrJoin(tensor.shape, ","),
                            offset, offset + tensor.bytes.size());
      offset += parts.emplace_back(tensor.bytes).size();
    }
  }
  header += "}";
  header.append(-header.size() % sizeof(int64_t), ' ');
  return header;
}

}  // namespace

absl::Status WriteTensorFile(const std::filesystem::path& path, const TensorFile& file) {
  std::vector<std::string_view> parts(1);
  std::string header = HeaderOf(file, parts);
  const uint64_t length = header.size() - kLengthBytes;
  // A checkpoint that cannot be read back would push out those that can.
  if (length > kMaxHeaderBytes || ToValidUtf8(header) != header ||
      file.metadata.contains("crc32c") || file.tensors.contains("__metadata__")) {
    return absl::InvalidArgumentError(absl::StrCat(
        path.string(), ": the metadata and the tensors' names must be UTF-8, take at most ",
        FormatBytes(kMaxHeaderBytes), ", and leave out crc32c and __metadata__"));
  }
  std::memcpy(header.data(), &length, kLengthBytes);
  parts[0] = header;
  Checksum(parts).copy(&header[kChecksumAt], kChecksumDigits);

  const std::string partial = path.string() + ".partial";
  absl::Status status = WriteAndSync(partial, parts);
  if (status.ok() && rename(partial.c_str(), path.c_str()) != 0) {
    status = absl::ErrnoToStatus(errno, "cannot rename it");
  }
  if (!status.ok()) {
    unlink(partial.c_str());
    return {status.code(), absl::StrCat(path.string(), ": ", status.message())};
  }
  // The new name lasts through a power cut only once its folder is synced. Not all can be.
  const UniqueFd folder(
      open((path.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  fsync(folder.get());
  return absl::OkStatus();
}

absl::StatusOr<TensorFile> ParseTensorFile(std::string_view bytes) {
  if (bytes.size() < kChecksumAt + kChecksumDigits ||
      !bytes.substr(kLengthBytes).starts_with(kOpening)) {
    return absl::DataLossError("it does not begin like a file that rankwatch wrote");
  }
  if (bytes.substr(kChecksumAt, kChecksumDigits) != Checksum({bytes})) {
    return absl::DataLossError("its checksum is wrong, so it is cut short or altered");
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    return absl::DataLossError("its header is over the limit of " + FormatBytes(kMaxHeaderBytes));
  }
  Struct header;
  if (length > bytes.size() - kLengthBytes ||
      !google::protobuf::json::JsonStringToMessage(bytes.substr(kLengthBytes, length), &header)
           .ok()) {
    return absl::DataLossError("its header is not valid");
  }
  const std::string_view data = bytes.substr(kLengthBytes + length);
  TensorFile file;
  for (const auto& [name, entry] : header.fields()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.struct_value().fields()) {
        file.metadata[key] = value.string_value();
      }
      continue;
    }
    const std::vector<int64_t> range = Integers(Field(entry, "data_offsets"));
    if (range.size() != 2 || range[0] < 0 || range[0] > range[1] || range[1] > std::ssize(data)) {
      return absl::DataLossError("a tensor lies outside the file");
    }
    file.tensors[name] = {std::string(Field(entry, "dtype").string_value()),
                          Integers(Field(entry, "shape")),
                          data.substr(range[0], range[1] - range[0])};
  }
  file.metadata.erase("crc32c");
  return file;
}

}  // namespace rankwatch

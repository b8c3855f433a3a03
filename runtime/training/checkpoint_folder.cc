#include "runtime/training/checkpoint_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"

namespace rankwatch {

namespace fs = std::filesystem;

absl::StatusOr<CheckpointFolder> CheckpointFolder::Open(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  UniqueFd lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (error || !lock.valid() || access(path.c_str(), W_OK) != 0) {
    return absl::ErrnoToStatus(error ? error.value() : errno,
                               "cannot keep checkpoints in " + path.string());
  }
  // Some file systems have no locks, and that is no reason to refuse them.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::FailedPreconditionError(absl::StrCat("another job is keeping its checkpoints in ",
                                                      path.string(), "; give each its own folder"));
  }
  CheckpointFolder folder(path, std::move(lock));
  for (const auto& [step, partial] : folder.Find(".safetensors.partial")) unlink(partial.c_str());
  return folder;
}

std::map<int64_t, fs::path> CheckpointFolder::List() const { return Find(".safetensors"); }

fs::path CheckpointFolder::PathOf(int64_t step) const {
  return path_ / absl::StrFormat("step-%08d.safetensors", step);
}

absl::Status CheckpointFolder::Add(int64_t step, const TensorFile& file, int keep) const {
  RW_RETURN_IF_ERROR(WriteTensorFile(PathOf(step), file));
  std::map<int64_t, fs::path> earlier = List();
  earlier.erase(earlier.lower_bound(step), earlier.end());
  for (; std::ssize(earlier) >= keep; earlier.erase(earlier.begin())) {
    unlink(earlier.begin()->second.c_str());
  }
  return absl::OkStatus();
}

absl::StatusOr<fs::path> CheckpointFolder::SetAside(const fs::path& checkpoint,
                                                    std::string_view suffix) {
  fs::path target = absl::StrCat(checkpoint.string(), ".", suffix);
  std::error_code ignored;
  for (int number = 2; fs::exists(target, ignored); ++number) {
    target = absl::StrCat(checkpoint.string(), ".", suffix, number);
  }
  if (rename(checkpoint.c_str(), target.c_str()) == 0) return target;
  return absl::ErrnoToStatus(errno, "cannot rename " + checkpoint.string());
}

std::map<int64_t, fs::path> CheckpointFolder::Find(std::string_view suffix) const {
  std::map<int64_t, fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::string_view digits = name;
    int64_t step = 0;
    if (absl::ConsumePrefix(&digits, "step-") && absl::ConsumeSuffix(&digits, suffix) &&
        absl::SimpleAtoi(digits, &step)) {
      found[step] = entry->path();
    }
  }
  return found;
}

}  // namespace rankwatch

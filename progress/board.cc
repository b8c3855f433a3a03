#include "progress/board.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "progress/record.h"

namespace rankwatch {
namespace {

// A page each, so that a rank maps no record but its own.
off_t OffsetOf(int local_rank) { return off_t{local_rank} * getpagesize(); }

}  // namespace

absl::StatusOr<ProgressBoard> ProgressBoard::Create(int ranks) {
  UniqueFd file(memfd_create("rankwatch-progress", MFD_CLOEXEC));
  constexpr RankwatchProgressRecord kFresh = {
      .magic = RANKWATCH_PROGRESS_MAGIC, .version = RANKWATCH_PROGRESS_VERSION, .step = -1};
  for (int rank = 0; rank < ranks; ++rank) {
    if (!file.valid() ||
        pwrite(file.get(), &kFresh, sizeof(kFresh), OffsetOf(rank)) != sizeof(kFresh)) {
      return absl::ErrnoToStatus(errno, "cannot create the progress records");
    }
  }
  return ProgressBoard(std::move(file));
}

std::string ProgressBoard::Locator(int local_rank) const {
  return absl::StrCat(OffsetOf(local_rank), ":", PathOfDescriptor(file_.get()));
}

std::optional<int64_t> ProgressBoard::LastStep(int local_rank) const {
  // Read, not mapped: a rank that truncates the file must not be able to crash the launcher.
  RankwatchProgressRecord record = {};
  if (pread(file_.get(), &record, sizeof(record), OffsetOf(local_rank)) != sizeof(record) ||
      record.magic != RANKWATCH_PROGRESS_MAGIC || record.step < 0) {
    return std::nullopt;
  }
  return record.step;
}

}  // namespace rankwatch

#include "progress/board.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"

namespace rankwatch {
namespace {

constexpr RankwatchProgressRecord kFresh = {.magic = RANKWATCH_PROGRESS_MAGIC,
                                            .version = RANKWATCH_PROGRESS_VERSION,
                                            .step = -1,
                                            .fault_step = -1,
                                            .polled_step = -1,
                                            .stop_step = RANKWATCH_NO_STOP};

// A page each, so that a rank maps no record but its own.
off_t OffsetOf(int local_rank) { return off_t{local_rank} * getpagesize(); }
static_assert(sizeof(RankwatchProgressRecord) <= 4096);
// python/rankwatch/_record.py counts on these.
static_assert(offsetof(RankwatchProgressRecord, done) == 414 * sizeof(int64_t));
static_assert(offsetof(RankwatchProgressRecord, heard_stop) == 419 * sizeof(int64_t));

}  // namespace

absl::StatusOr<ProgressBoard> ProgressBoard::Create(int ranks) {
  ProgressBoard board(UniqueFd(memfd_create("rankwatch-progress", MFD_CLOEXEC)), ranks);
  if (!board.file_.valid()) return absl::ErrnoToStatus(errno, "cannot create progress records");
  for (int rank = 0; rank < ranks; ++rank) RW_RETURN_IF_ERROR(board.Write(rank, kFresh));
  return board;
}

std::string ProgressBoard::Locator(int local_rank) const {
  return absl::StrCat(OffsetOf(local_rank), ":", PathOfDescriptor(file_.get()));
}

absl::Status ProgressBoard::StageFault(int local_rank, InjectedFault fault, int64_t step) {
  RankwatchProgressRecord record = kFresh;
  record.fault = static_cast<uint32_t>(fault);
  record.fault_step = step;
  return Write(local_rank, record);
}

void ProgressBoard::AnnounceStop() {
  if (std::exchange(stop_announced_, true)) return;
  // A rank that asks from now on waits for our choice, so the steps below cannot get out of date.
  SetStopStep(RANKWATCH_CHOOSING_STOP_STEP);
  int64_t last_polled = -1;
  for (int rank = 0; rank < ranks_; ++rank) {
    last_polled = std::max(last_polled, Read(rank).value_or(kFresh).polled_step);
  }
  SetStopStep(std::min(last_polled, INT64_MAX - 1) + 1);
}

void ProgressBoard::SetStopStep(int64_t step) {
  for (int rank = 0; rank < ranks_; ++rank) {
    (void)!pwrite(file_.get(), &step, sizeof(step),
                  OffsetOf(rank) + offsetof(RankwatchProgressRecord, stop_step));
  }
}

std::optional<RankwatchProgressRecord> ProgressBoard::Read(int local_rank) const {
  // Read, not mapped: a rank that truncates the file must not be able to crash the launcher.
  RankwatchProgressRecord record = {};
  if (pread(file_.get(), &record, sizeof(record), OffsetOf(local_rank)) != sizeof(record) ||
      record.magic != RANKWATCH_PROGRESS_MAGIC) {
    return std::nullopt;
  }
  return record;
}

absl::Status ProgressBoard::Write(int local_rank, const RankwatchProgressRecord& record) {
  if (pwrite(file_.get(), &record, sizeof(record), OffsetOf(local_rank)) != sizeof(record)) {
    return absl::ErrnoToStatus(errno, "cannot write a progress record");
  }
  return absl::OkStatus();
}

}  // namespace rankwatch

#include "progress/own_record.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdlib>

#include "base/unique_fd.h"

namespace rankwatch {
namespace {

RankwatchProgressRecord* MapOwnRecord() {
  const char* locator = std::getenv(RANKWATCH_PROGRESS_VARIABLE);
  if (locator == nullptr) return nullptr;
  char* colon = nullptr;
  const off_t offset = std::strtoll(locator, &colon, 10);
  if (*colon != ':') return nullptr;

  constexpr off_t kSize = sizeof(RankwatchProgressRecord);
  const UniqueFd file(open(colon + 1, O_RDWR | O_CLOEXEC));
  struct stat info = {};
  if (!file.valid() || fstat(file.get(), &info) != 0 || info.st_size - kSize < offset) {
    return nullptr;
  }
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), offset);
  if (memory == MAP_FAILED) return nullptr;
  auto* record = static_cast<RankwatchProgressRecord*>(memory);
  if (record->magic == RANKWATCH_PROGRESS_MAGIC) return record;
  munmap(memory, kSize);
  return nullptr;
}

}  // namespace

RankwatchProgressRecord& OwnRecord() {
  static RankwatchProgressRecord unread = {.fault_step = -1};
  static RankwatchProgressRecord* const shared = MapOwnRecord();
  return shared != nullptr ? *shared : unread;
}

}  // namespace rankwatch

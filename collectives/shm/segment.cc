#include "collectives/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "base/files.h"
#include "base/status_macros.h"

namespace rankwatch {

absl::StatusOr<Segment> ShareSegment(Bootstrap& bootstrap, size_t bytes) {
  UniqueFd original;
  const auto create = [&]() -> absl::StatusOr<std::string> {
    original.Reset(memfd_create("rankwatch-collectives", MFD_CLOEXEC));
    if (!original.valid() || ftruncate(original.get(), static_cast<off_t>(bytes)) != 0) {
      return absl::ErrnoToStatus(errno, "cannot create shared memory");
    }
    return PathOfDescriptor(original.get());
  };
  RW_ASSIGN_OR_RETURN(const std::string path, bootstrap.Broadcast(create));
  const UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* memory = file.valid() ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_NORESERVE, file.get(), 0)
                              : MAP_FAILED;
  if (memory == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "cannot map the shared memory of the group's first rank");
  }
  Segment segment(static_cast<std::byte*>(memory), [bytes](std::byte* at) { munmap(at, bytes); });
  // A core dump would touch every page.
  madvise(memory, bytes, MADV_DONTDUMP);
  // The path lasts only while the first member keeps the file open.
  RW_RETURN_IF_ERROR(bootstrap.Broadcast([] { return "mapped"; }).status());
  return segment;
}

}  // namespace rankwatch

#include "collectives/shm/shm_backend.h"

#include <sched.h>

#include <utility>

#include "base/status_macros.h"
#include "collectives/host_transport.h"
#include "collectives/shm/algorithms.h"
#include "collectives/shm/mailboxes.h"
#include "collectives/shm/segment.h"

namespace rankwatch {
namespace {

// A pair keeps its chunks in the second-level cache. More members need longer ones, since each
// round waits for them all and may cost each a context switch.
size_t ChunkBytes(int members) { return members <= 2 ? size_t{128} << 10 : Rounds::kOutboxBytes; }

bool HasCoresFor(int ranks) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || CPU_COUNT(&allowed) >= ranks;
}

class ShmTransport final : public HostTransport {
 public:
  ShmTransport(const std::shared_ptr<Group>& group, Segment segment, Patience patience)
      : HostTransport(group),
        segment_(std::move(segment)),
        rounds_(segment_.get(), *group, patience),
        algorithms_(rounds_, group->rank, group->size(), ChunkBytes(group->size())),
        mailboxes_(segment_.get() + Rounds::MemoryNeeded(group->size()), *group, patience) {}

 private:
  bool Run(const Request& request) override {
    return request.call.is_point_to_point() ? mailboxes_.Run(request) : algorithms_.Run(request);
  }

  const Segment segment_;
  Rounds rounds_;
  Algorithms algorithms_;
  Mailboxes mailboxes_;
};

class ShmBackend final : public Backend {
 public:
  explicit ShmBackend(int ranks_on_host) : may_spin_(HasCoresFor(ranks_on_host)) {}

  Traits traits() const override { return {.name = "shm", .self_sufficient = true}; }

  absl::StatusOr<std::shared_ptr<Transport>> Connect(std::shared_ptr<Group> group) override {
    const size_t bytes =
        Rounds::MemoryNeeded(group->size()) + Mailboxes::MemoryNeeded(group->size());
    RW_ASSIGN_OR_RETURN(Segment segment, ShareSegment(*group->bootstrap, bytes));
    return std::make_shared<ShmTransport>(group, std::move(segment),
                                          Patience{*group->halt, may_spin_});
  }

 private:
  const bool may_spin_;
};

}  // namespace

std::unique_ptr<Backend> NewShmBackend(int ranks_on_host) {
  return std::make_unique<ShmBackend>(ranks_on_host);
}

}  // namespace rankwatch

#ifndef RANKWATCH_LAUNCHER_AGENT_GPU_RELEASE_H_
#define RANKWATCH_LAUNCHER_AGENT_GPU_RELEASE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "launcher/agent/helper_call.h"
#include "launcher/agent/services.h"

namespace rankwatch {

// Waits until the driver lists none of the last attempt's processes. It can hold their memory for
// seconds after they have ended, and new ranks would then run out. The wait lasts the grace period
// at most, and says so if that was not enough.
class GpuRelease {
 public:
  // `done` is called once, never from the constructor.
  GpuRelease(const Services& services, std::function<void()> done);

 private:
  void Ask();
  void OnReply(const proto::HelperReply& reply);
  void GiveUp();
  void Finish();

  const Services& services_;
  const std::function<void()> done_;
  const Duration timeout_;
  std::map<int, uint64_t> held_bytes_;  // By GPU, in the last answer.
  std::optional<HelperCall> helper_;
  Subscription next_;
  Subscription notice_;
  Subscription deadline_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_GPU_RELEASE_H_

#include "launcher/agent/gpu_count.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "launcher/agent/helper_call.h"

namespace rankwatch {

absl::StatusOr<int> CountGpus() {
  RW_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  ChildReaper reaper;
  // Polled, so that signals stay pending for the agent.
  Subscription poll;
  const std::function<void()> reap = [&] {
    reaper.Reap(0);
    poll = loop->After(1ms, reap);
  };
  reap();

  proto::HelperRequest request;
  request.mutable_gpus();
  absl::StatusOr<int> count = 0;
  const auto on_reply = [&](const proto::HelperReply& reply) { count = reply.host().gpus_size(); };
  const auto on_done = [&](const absl::Status& status) {
    if (!status.ok()) {
      count = absl::UnavailableError(
          absl::StrCat("cannot count the GPUs: the helper ", status.message()));
    }
    loop->Quit();
  };
  // Without persistence mode, the driver takes seconds per GPU to wake up.
  HelperCall call(*loop, reaper, request, 60s, {on_reply, on_done});
  loop->Run();
  return count;
}

}  // namespace rankwatch

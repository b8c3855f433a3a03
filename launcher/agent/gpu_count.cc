#include "launcher/agent/gpu_count.h"

#include "absl/strings/str_cat.h"
#include "launcher/agent/ask_helper.h"

namespace rankwatch {

absl::StatusOr<int> CountGpus() {
  proto::HelperRequest request;
  request.mutable_gpus();
  int count = 0;
  // Without persistence mode, the driver takes seconds per GPU to wake up.
  const absl::Status status = AskHelper(
      request, 60s, [&](const proto::HelperReply& reply) { count = reply.host().gpus_size(); });
  if (status.ok()) return count;
  return absl::UnavailableError(
      absl::StrCat("cannot count the GPUs: the helper ", status.message()));
}

}  // namespace rankwatch

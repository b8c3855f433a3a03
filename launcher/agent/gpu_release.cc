#include "launcher/agent/gpu_release.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"

namespace rankwatch {
namespace {

constexpr Duration kShortestTimeout = 2s;
constexpr Duration kHelperTimeout = 5s;
constexpr Duration kPollInterval = 100ms;
constexpr Duration kNoticeDelay = 1s;

std::string Describe(const std::map<int, uint64_t>& bytes_by_gpu) {
  return absl::StrJoin(bytes_by_gpu, ", ", [](std::string* out, const auto& held) {
    absl::StrAppend(out, FormatBytes(held.second), " on GPU ", held.first);
  });
}

}  // namespace

GpuRelease::GpuRelease(const Services& services, std::function<void()> done)
    : services_(services),
      done_(std::move(done)),
      timeout_(std::max(services.spec.grace, kShortestTimeout)) {
  deadline_ = services_.loop.After(timeout_, [this] { GiveUp(); });
  notice_ = services_.loop.After(kNoticeDelay, [this] {
    if (held_bytes_.empty()) return;
    services_.console.Say("waiting for the driver to free the last attempt's " +
                          Describe(held_bytes_));
  });
  Ask();
}

void GpuRelease::Ask() {
  proto::HelperRequest request;
  request.mutable_gpus();
  const auto on_done = [this](const absl::Status& status) {
    if (!status.ok()) return GiveUp();
    if (held_bytes_.empty()) return Finish();
    next_ = services_.loop.After(kPollInterval, [this] { Ask(); });
  };
  helper_.emplace(services_.loop, services_.reaper, request, kHelperTimeout,
                  HelperCall::Handlers{std::bind_front(&GpuRelease::OnReply, this), on_done});
}

void GpuRelease::OnReply(const proto::HelperReply& reply) {
  if (!reply.has_host()) return;
  held_bytes_.clear();
  for (const proto::Gpu& gpu : reply.host().gpus()) {
    for (const proto::GpuProcess& process : gpu.processes()) {
      if (services_.last_processes.contains(process.pid())) {
        held_bytes_[gpu.index()] += process.memory();
      }
    }
  }
}

void GpuRelease::GiveUp() {
  services_.console.Warn(
      held_bytes_.empty()
          ? "restarting without knowing that the GPUs' memory is free: the driver does not answer"
          : absl::StrCat("restarting although the last attempt's processes still hold ",
                         Describe(held_bytes_)));
  Finish();
}

void GpuRelease::Finish() {
  helper_.reset();
  next_.Cancel();
  notice_.Cancel();
  deadline_.Cancel();
  done_();
}

}  // namespace rankwatch

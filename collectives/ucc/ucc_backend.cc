#include "collectives/ucc/ucc_backend.h"

#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/polling.h"
#include "base/status_macros.h"
#include "collectives/host_transport.h"
#include "collectives/ucc/ucc_call.h"
#include "collectives/ucc/ucc_errors.h"

namespace rankwatch {
namespace {

absl::Status Check(std::string_view what, ucc_status_t status) {
  if (status == UCC_OK) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("UCC cannot ", what, ": ", ucc_status_string(status),
                                             "; check UCX_NET_DEVICES and UCX_TLS"));
}

// A context and a team for one group. After an abort they are left alone, since destroying them
// waits for the peers.
class UccTransport final : public HostTransport {
 public:
  explicit UccTransport(std::shared_ptr<Group> group) : HostTransport(std::move(group)) {}

  absl::Status Connect(ucc_lib_h library) {
    ucc_context_config_h config = nullptr;
    RW_RETURN_IF_ERROR(
        Check("read its settings", ucc_context_config_read(library, nullptr, &config)));
    const absl::Cleanup release = [config] { ucc_context_config_release(config); };
    // By default, an idle context ignores 1,000 requests for progress between two that it serves.
    RW_RETURN_IF_ERROR(Check("change its settings",
                             ucc_context_config_modify(config, nullptr, "THROTTLE_PROGRESS", "0")));
    const ucc_context_params_t context_params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB,
                                                 .oob = SideChannel()};
    ucc_status_t status = ucc_context_create(library, &context_params, config, &context_);
    RW_RETURN_IF_ERROR(side_channel_status_);
    RW_RETURN_IF_ERROR(Check("open the network", status));

    const ucc_team_params_t team_params = {
        .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_OOB,
        .ep = static_cast<uint64_t>(group().rank),
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .oob = SideChannel(),
        .ep_map = {.type = UCC_EP_MAP_FULL}};
    RW_RETURN_IF_ERROR(Check("connect", ucc_team_create_post(&context_, 1, &team_params, &team_)));
    status = Drive([this] { return ucc_team_create_test(team_); });
    if (status > UCC_OK) return absl::CancelledError();  // The exchange may still be running.
    RW_RETURN_IF_ERROR(side_channel_status_);
    return Check("connect", status);
  }

  // A call can end while UCX still holds bytes that a peer is waiting for.
  void ProgressIfIdle() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock && context_ != nullptr && !group().halt->raised()) ucc_context_progress(context_);
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    Drive([this] { return ucc_team_destroy(team_); });
    ucc_context_destroy(std::exchange(context_, nullptr));
  }

 private:
  bool Run(const Request& request) override {
    const std::lock_guard lock(mutex_);
    UccCall call(request, group().rank, group().size());
    ucc_status_t status = call.Prepare(team_);
    const auto complete = [&] {
      status = call.Post();
      if (status >= UCC_OK) status = Drive([&] { return call.Test(); });
    };
    const absl::Status logged = status == UCC_OK ? StopAtUccError(complete) : absl::OkStatus();
    if (logged.ok() && status == UCC_OK) return call.Finish(), true;
    group()
        .halt
        ->Raise(status == UCC_ERR_NOT_SUPPORTED ? FailureKind::kProgram : FailureKind::kPeerLost,
                absl::StrCat("UCC failed in ", Describe(request.call), ": ",
                             logged.ok() ? ucc_status_string(status) : logged.message()))
        .IgnoreError();
    return false;
  }

  // A call whose peer has died stays in progress, so only the halt ends this.
  ucc_status_t Drive(absl::FunctionRef<ucc_status_t()> test) {
    for (const Backoff backoff; !group().halt->raised(); backoff.Pause()) {
      // Long transfers need many turns, and must not get one a nap.
      constexpr int kTurns = 64;
      for (int turn = 0; turn < kTurns; ++turn) {
        if (const ucc_status_t status = test(); status <= UCC_OK) return status;
        ucc_context_progress(context_);
      }
    }
    return UCC_INPROGRESS;
  }

  // It must not block: while UCC polls it, UCX makes the progress that peers need in order to
  // close.
  ucc_oob_coll_t SideChannel() {
    using Result = std::shared_future<ucc_status_t>;
    return {.allgather =
                [](void* own, void* all, size_t bytes, void* self, void** request) {
                  // Shared, since a halt ends Connect without waiting for the exchange.
                  const auto transport = std::static_pointer_cast<UccTransport>(
                      static_cast<UccTransport*>(self)->shared_from_this());
                  *request = new Result(std::async(
                      std::launch::async, &UccTransport::Exchange, transport,
                      std::string(static_cast<const char*>(own), bytes), static_cast<char*>(all)));
                  return UCC_OK;
                },
            .req_test =
                [](void* request) {
                  const Result& result = *static_cast<Result*>(request);
                  return result.wait_for(200us) == std::future_status::ready ? result.get()
                                                                             : UCC_INPROGRESS;
                },
            .req_free =
                [](void* request) {
                  delete static_cast<Result*>(request);
                  return UCC_OK;
                },
            .coll_info = this,
            .n_oob_eps = static_cast<uint32_t>(group().size()),
            .oob_ep = static_cast<uint32_t>(group().rank)};
  }

  ucc_status_t Exchange(const std::string& own, char* all) {
    const auto parts = group().bootstrap->AllGather(own);
    if (!parts.ok()) {
      side_channel_status_ = parts.status();
      return UCC_ERR_NO_MESSAGE;
    }
    for (size_t i = 0; i < parts->size(); ++i) (*parts)[i].copy(all + i * own.size(), own.size());
    return UCC_OK;
  }

  std::mutex mutex_;  // Held while UCC is used.
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
  absl::Status side_channel_status_;
};

class UccBackend final : public Backend {
 public:
  explicit UccBackend(ucc_lib_h library) : library_(library) {}

  Traits traits() const override { return {.name = "ucc", .self_sufficient = false}; }

  absl::StatusOr<std::shared_ptr<Transport>> Connect(std::shared_ptr<Group> group) override {
    auto transport = std::make_shared<UccTransport>(std::move(group));
    RW_RETURN_IF_ERROR(transport->Connect(library_));
    const std::lock_guard lock(mutex_);
    return transports_.emplace_back(std::move(transport));
  }

  void Poll() override {
    const std::lock_guard lock(mutex_);
    for (const auto& transport : transports_) transport->ProgressIfIdle();
  }

  void Close() override {
    const std::lock_guard lock(mutex_);
    for (const auto& transport : transports_) transport->Close();
    ucc_finalize(library_);
  }

 private:
  ucc_lib_h library_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<UccTransport>> transports_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> NewUccBackend() {
  ucc_lib_config_h config = nullptr;
  RW_RETURN_IF_ERROR(Check("read its settings", ucc_lib_config_read(nullptr, nullptr, &config)));
  const absl::Cleanup release = [config] { ucc_lib_config_release(config); };
  const ucc_lib_params_t params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCC_THREAD_MULTIPLE};
  ucc_lib_h library = nullptr;
  RW_RETURN_IF_ERROR(Check("start", ucc_init(&params, config, &library)));
  RW_RETURN_IF_ERROR(WatchUccLog());
  return std::make_unique<UccBackend>(library);
}

}  // namespace rankwatch

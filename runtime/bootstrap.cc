#include "runtime/bootstrap.h"

#include <utility>

namespace rankwatch {
namespace {

// The broker never answers with these codes: gRPC gives them when the coordinator is lost. That is
// no fault of this rank's, so it counts like the loss of a peer.
template <typename T>
absl::StatusOr<T> AbortedIfCutOff(absl::StatusOr<T> result) {
  const absl::Status& status = result.status();
  const bool is_cut_off = absl::IsUnavailable(status) || absl::IsCancelled(status) ||
                          absl::IsUnknown(status) || absl::IsInternal(status);
  return is_cut_off ? absl::AbortedError(status.message()) : std::move(result);
}

class BrokerBootstrap final : public Bootstrap {
 public:
  BrokerBootstrap(std::shared_ptr<LauncherLink> link, std::string key, ExchangeOptions options)
      : link_(std::move(link)), key_(std::move(key)), options_(std::move(options)) {}

  absl::StatusOr<std::string> Broadcast(const Create& create) override {
    if (!link_) return create();
    absl::StatusOr<std::string> created = "";
    absl::StatusOr<std::string> id =
        link_->ExchangeId(key_, [&] { return created = create(); }, options_);
    return created.ok() ? AbortedIfCutOff(std::move(id)) : created;
  }

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& own) override {
    return link_ ? AbortedIfCutOff(link_->GatherIds(key_, own, options_)) : std::vector{own};
  }

 private:
  const std::shared_ptr<LauncherLink> link_;
  const std::string key_;
  const ExchangeOptions options_;
};

}  // namespace

std::unique_ptr<Bootstrap> NewBootstrap(std::shared_ptr<LauncherLink> link, std::string key,
                                        std::vector<int> members, Duration timeout,
                                        std::shared_ptr<Halt> halt) {
  return std::make_unique<BrokerBootstrap>(
      std::move(link), std::move(key),
      ExchangeOptions{.members = std::move(members),
                      .timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout),
                      .give_up = [halt = std::move(halt)] { return halt->raised(); }});
}

}  // namespace rankwatch

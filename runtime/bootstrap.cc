#include "runtime/bootstrap.h"

#include <utility>

namespace rankwatch {
namespace {

class BrokerBootstrap final : public Bootstrap {
 public:
  BrokerBootstrap(std::shared_ptr<LauncherLink> link, std::string key, ExchangeOptions options)
      : link_(std::move(link)), key_(std::move(key)), options_(std::move(options)) {}

  absl::StatusOr<std::string> Broadcast(const Create& create) override {
    return link_ ? link_->ExchangeId(key_, create, options_) : create();
  }

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& own) override {
    return link_ ? link_->GatherIds(key_, own, options_) : std::vector{own};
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

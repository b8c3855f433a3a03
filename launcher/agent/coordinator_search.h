#ifndef RANKWATCH_LAUNCHER_AGENT_COORDINATOR_SEARCH_H_
#define RANKWATCH_LAUNCHER_AGENT_COORDINATOR_SEARCH_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/unique_fd.h"
#include "launcher/agent/agent_context.h"
#include "launcher/cluster/credentials.h"

namespace rankwatch {

// Finds the first coordinator of a cluster, or finds that this node is to host it. It goes through
// the addresses of the coordinator's name and the tokens that this node knows, until the join
// timeout.
class CoordinatorSearch {
 public:
  // They run on the loop.
  struct Handlers {
    std::function<absl::Status(UniqueFd listener, std::vector<Credentials> identities)> host;
    // Call OnDialFailed if no Welcome comes of it.
    std::function<void(const std::string& address, const Credentials&)> dial;
    std::function<void(const std::string& why)> give_up;
  };

  // Begins at once. `context` must outlive this, and its job must have a cluster.
  CoordinatorSearch(const AgentContext& context, Credentials credentials, Handlers handlers);

  void OnDialFailed(const std::string& address, const absl::Status& status);

  // Removes the token that this node has left in the log folder. Blocks, briefly.
  void WithdrawToken();

  // The first address of this host's name; empty if it has none.
  const std::string& address_of_own_name() const { return address_of_own_name_; }

 private:
  void HostOrGiveUp();
  void HostCluster(UniqueFd listener);
  void LookUp();
  void OnLookedUp(std::vector<std::string> addresses);
  void TryNextToken();
  void GiveUpOnTokens();
  std::string DescribeRefusal() const;
  void TryAgain(const std::string& why);

  const AgentContext& context_;
  const Cluster& cluster_;
  const Credentials credentials_;
  const Handlers handlers_;
  const TimePoint start_ = Clock::now();
  std::string address_of_own_name_;
  bool has_hosted_ = false;
  std::filesystem::path folder_token_;
  std::string address_;  // The last that failed.
  std::vector<std::string> untried_addresses_;
  std::optional<std::vector<std::string>> untried_tokens_;
  std::optional<TimePoint> first_conflict_;
  bool told_of_wait_ = false;
  Subscription next_try_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_AGENT_COORDINATOR_SEARCH_H_

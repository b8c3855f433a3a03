#include "launcher/agent/coordinator_search.h"

#include <unistd.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "base/threads.h"
#include "launcher/cluster/token.h"
#include "launcher/host/network.h"
#include "launcher/rpc/peer_acceptor.h"

namespace rankwatch {
namespace {

constexpr Duration kLookUpTimeout = 20s;
constexpr Duration kShortestRetryPause = 50ms;
constexpr Duration kLongestRetryPause = 1s;
constexpr Duration kNoticeDelay = 2s;
constexpr Duration kFolderTimeout = 10s;
constexpr Duration kFinalStepTimeout = 2s;

// gRPC's own account of a failure runs to several lines.
std::string Shorten(std::string_view message) {
  for (const char* cause : {"Connection refused", "No route to host", "Network is unreachable",
                            "timed out", "Connection reset"}) {
    if (absl::StrContains(message, cause)) return cause;
  }
  return absl::StrContains(message, "andshake") ? "what listens there is no rankwatch"
                                                : "no connection";
}

}  // namespace

CoordinatorSearch::CoordinatorSearch(const AgentContext& context, Credentials credentials,
                                     Handlers handlers)
    : context_(context),
      cluster_(*context.spec.cluster),
      credentials_(std::move(credentials)),
      handlers_(std::move(handlers)) {
  const auto look_up_own_name = [name = context.spec.host_name] { return Resolve(name); };
  next_try_ = context_.loop.Offload<std::vector<std::string>>(
      "rw-own-name", look_up_own_name, kLookUpTimeout, [this](auto addresses) {
        if (addresses && !addresses->empty()) address_of_own_name_ = addresses->front();
        cluster_.is_host == true ? HostOrGiveUp() : LookUp();
      });
}

// It listens at all addresses, as torchrun does: what is `localhost` here has another name
// elsewhere.
void CoordinatorSearch::HostOrGiveUp() {
  absl::StatusOr<UniqueFd> listener = ListenOn(cluster_.port);
  if (listener.ok()) return HostCluster(*std::move(listener));
  handlers_.give_up(
      absl::StrCat(listener.status().message(),
                   "; give the job another port, or each node a --node-rank of its own"));
}

void CoordinatorSearch::HostCluster(UniqueFd listener) {
  has_hosted_ = true;
  using Offer = std::pair<std::filesystem::path, std::vector<Credentials>>;
  const auto offer_token = [cluster = cluster_, log_dir = context_.spec.log_dir] {
    const auto token =
        cluster.uses_folder_token ? MakeFolderToken(log_dir, cluster.port) : std::nullopt;
    if (!token) return Offer();
    const absl::StatusOr<Credentials> identity = DeriveCredentials(token->value, kFolderTlsName);
    return Offer(token->path, identity.ok() ? std::vector{*identity} : std::vector<Credentials>());
  };
  next_try_ = context_.loop.Offload<Offer>(
      "rw-put-token", offer_token, kFolderTimeout,
      [this,
       listener = std::make_shared<UniqueFd>(std::move(listener))](std::optional<Offer> offer) {
        auto [path, identities] = offer.value_or(Offer());
        folder_token_ = path;
        identities.insert(identities.begin(), credentials_);
        if (const absl::Status status = handlers_.host(std::move(*listener), std::move(identities));
            !status.ok())
          handlers_.give_up(std::string(status.message()));
      });
}

void CoordinatorSearch::WithdrawToken() {
  if (folder_token_.empty()) return;
  DetachedTask("rw-token", [path = folder_token_] { unlink(path.c_str()); })
      .Wait(kFinalStepTimeout)
      .IgnoreError();
}

void CoordinatorSearch::LookUp() {
  next_try_ = context_.loop.Offload<std::vector<std::string>>(
      "rw-resolve", [host = cluster_.host] { return Resolve(host); }, kLookUpTimeout,
      [this](auto addresses) { OnLookedUp(addresses.value_or(std::vector<std::string>())); });
}

void CoordinatorSearch::OnLookedUp(std::vector<std::string> addresses) {
  if (addresses.empty()) return TryAgain("its name does not resolve");
  if (!cluster_.is_host && !has_hosted_ && std::ranges::any_of(addresses, IsOwnAddress)) {
    if (absl::StatusOr<UniqueFd> listener = ListenOn(cluster_.port); listener.ok())
      return HostCluster(*std::move(listener));
  }
  untried_addresses_.assign(addresses.rbegin(), addresses.rend() - 1);
  handlers_.dial(addresses.front(), credentials_);
}

void CoordinatorSearch::OnDialFailed(const std::string& address, const absl::Status& status) {
  address_ = address;
  const std::string refused = DescribeRefusal();
  if (absl::StrContains(status.message(), "certificate verify failed")) return TryNextToken();
  if (absl::IsUnavailable(status) || absl::IsCancelled(status))
    return TryAgain(Shorten(status.message()));
  // After a reboot, this node's earlier self counts as a member until it has been silent for long.
  if (absl::IsAlreadyExists(status) && !first_conflict_) {
    first_conflict_ = Clock::now();
    context_.console.Say(
        absl::StrCat(refused, status.message(), "; trying again in case that one is dead"));
    told_of_wait_ = true;
  }
  if (absl::IsAlreadyExists(status) &&
      Clock::now() - *first_conflict_ < cluster_.node_timeout + kNoticeDelay) {
    return TryAgain(std::string(status.message()));
  }
  handlers_.give_up(absl::StrCat(refused, status.message()));
}

// Only now is the log folder read: the coordinator has answered, so its token is there by now.
void CoordinatorSearch::TryNextToken() {
  if (cluster_.uses_folder_token && !untried_tokens_) {
    next_try_ = context_.loop.Offload<std::vector<std::string>>(
        "rw-get-tokens",
        [log_dir = context_.spec.log_dir, port = cluster_.port] {
          return FindFolderTokens(log_dir, port);
        },
        kFolderTimeout,
        [this](auto tokens) {
          untried_tokens_ = tokens.value_or(std::vector<std::string>());
          TryNextToken();
        });
    return;
  }
  if (!untried_tokens_ || untried_tokens_->empty()) return GiveUpOnTokens();
  const absl::StatusOr<Credentials> identity =
      DeriveCredentials(untried_tokens_->back(), kFolderTlsName);
  untried_tokens_->pop_back();
  identity.ok() ? handlers_.dial(address_, *identity) : GiveUpOnTokens();
}

void CoordinatorSearch::GiveUpOnTokens() {
  const auto tell_coordinator = [address = address_, port = cluster_.port] {
    SendOnce(address, port, kTokenDiffers);
    return true;
  };
  next_try_ =
      context_.loop.Offload<bool>("rw-refusal", tell_coordinator, kFinalStepTimeout, [this](auto) {
        handlers_.give_up(
            absl::StrCat(DescribeRefusal(), "its token differs from ours; ", cluster_.token_hint));
      });
}

std::string CoordinatorSearch::DescribeRefusal() const {
  return absl::StrCat("the coordinator at ", JoinHostAndPort(cluster_.host, cluster_.port),
                      " refused this node: ");
}

void CoordinatorSearch::TryAgain(const std::string& why) {
  untried_tokens_.reset();
  const Duration waited = Clock::now() - start_;
  const std::string subject = absl::StrCat(
      "the coordinator on node 0 at ", JoinHostAndPort(cluster_.host, cluster_.port), ": ", why);
  if (waited >= cluster_.join_timeout) {
    return handlers_.give_up(absl::StrCat(
        "gave up waiting after ", FormatMilliseconds(ToMilliseconds(cluster_.join_timeout)),
        " for ", subject, "; check that it was started, and that this is its address"));
  }
  if (!untried_addresses_.empty()) {
    const std::string address = std::move(untried_addresses_.back());
    untried_addresses_.pop_back();
    return handlers_.dial(address, credentials_);
  }
  if (waited >= kNoticeDelay && !std::exchange(told_of_wait_, true))
    context_.console.Say("waiting for " + subject);
  next_try_ = context_.loop.After(std::clamp(waited / 8, kShortestRetryPause, kLongestRetryPause),
                                  [this] { LookUp(); });
}

}  // namespace rankwatch

#include "runtime/launcher_link.h"

#include <grpcpp/grpcpp.h>

#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "proto/services.grpc.pb.h"

namespace rankwatch {
namespace {

// The coordinator's timeout comes first, because only it can name the missing ranks.
constexpr Duration kReplyMargin = 10s;
constexpr Duration kUpdateTimeout = 3s;
constexpr Duration kGiveUpInterval = 4ms;

absl::Status NotLaunched(const char* variable) {
  return absl::FailedPreconditionError(
      absl::StrCat(variable, " is missing or invalid: start this program with `rankwatch run`"));
}

absl::Status FromGrpc(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  return {code,
          absl::StrCat(code == absl::StatusCode::kUnavailable ? "cannot reach the launcher: " : "",
                       status.error_message())};
}

}  // namespace

absl::StatusOr<int> ReadLauncherVariable(const char* variable) {
  int value = 0;
  if (!absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(variable)), &value) || value < 0) {
    return NotLaunched(variable);
  }
  return value;
}

struct LauncherLink::State {
  absl::StatusOr<proto::ExchangeIdRequest> NewRequest(const std::string& name,
                                                      const ExchangeOptions& options);
  absl::StatusOr<proto::ExchangeIdResponse> Exchange(const proto::ExchangeIdRequest& request,
                                                     const ExchangeOptions& options) const;

  int rank = 0;
  int world_size = 0;
  int attempt = 0;
  std::unique_ptr<proto::Broker::Stub> broker;
  std::unique_ptr<proto::Supervision::Stub> supervision;
  grpc::ClientContext watch_context;
  proto::AwaitAbortRequest watch_request;
  proto::AbortNotice notice;
  std::mutex mutex;
  std::map<std::string, int> uses;  // Guarded by mutex.
};

absl::StatusOr<proto::ExchangeIdRequest> LauncherLink::State::NewRequest(
    const std::string& name, const ExchangeOptions& options) {
  if (options.timeout <= 0ms || options.timeout > std::chrono::milliseconds(24h)) {
    return absl::InvalidArgumentError("the timeout must be more than zero, and at most a day");
  }
  proto::ExchangeIdRequest request;
  request.set_attempt(attempt);
  request.set_name(name);
  request.set_rank(rank);
  request.mutable_members()->Assign(options.members.begin(), options.members.end());
  request.set_timeout_ms(options.timeout.count());
  const std::lock_guard lock(mutex);
  request.set_use(uses[name]++);
  return request;
}

absl::StatusOr<proto::ExchangeIdResponse> LauncherLink::State::Exchange(
    const proto::ExchangeIdRequest& request, const ExchangeOptions& options) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + options.timeout + kReplyMargin);
  proto::ExchangeIdResponse response;
  const auto done = std::make_shared<std::promise<grpc::Status>>();
  std::future<grpc::Status> status = done->get_future();
  broker->async()->ExchangeId(&context, &request, &response,
                              [done](const grpc::Status& result) { done->set_value(result); });
  while (options.give_up && status.wait_for(kGiveUpInterval) != std::future_status::ready) {
    if (options.give_up()) context.TryCancel();
  }
  RW_RETURN_IF_ERROR(FromGrpc(status.get()));
  return response;
}

absl::StatusOr<LauncherLink> LauncherLink::FromEnvironment() {
  const char* target = std::getenv(kTargetVariable);
  if (target == nullptr) return NotLaunched(kTargetVariable);
  auto state = std::make_unique<State>();
  RW_ASSIGN_OR_RETURN(state->rank, ReadLauncherVariable("RANK"));
  RW_ASSIGN_OR_RETURN(state->world_size, ReadLauncherVariable("WORLD_SIZE"));
  RW_ASSIGN_OR_RETURN(state->attempt, ReadLauncherVariable("TORCHELASTIC_RESTART_COUNT"));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // Clusters often set http_proxy.
  arguments.SetMaxReceiveMessageSize(-1);           // The ids of thousands of ranks.
  const auto channel =
      grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  state->broker = proto::Broker::NewStub(channel);
  state->supervision = proto::Supervision::NewStub(channel);
  return LauncherLink(std::move(state));
}

LauncherLink::LauncherLink(std::unique_ptr<State> state) : state_(std::move(state)) {}
LauncherLink::LauncherLink(LauncherLink&&) noexcept = default;
LauncherLink& LauncherLink::operator=(LauncherLink&&) noexcept = default;
LauncherLink::~LauncherLink() = default;

int LauncherLink::rank() const { return state_->rank; }
int LauncherLink::world_size() const { return state_->world_size; }
int LauncherLink::attempt() const { return state_->attempt; }

absl::StatusOr<std::string> LauncherLink::ExchangeId(
    const std::string& name, const std::function<absl::StatusOr<std::string>()>& create,
    const ExchangeOptions& options) {
  RW_ASSIGN_OR_RETURN(proto::ExchangeIdRequest request, state_->NewRequest(name, options));
  if (rank() == (options.members.empty() ? 0 : options.members.front())) {
    RW_ASSIGN_OR_RETURN(*request.mutable_id(), create());
  }
  RW_ASSIGN_OR_RETURN(const proto::ExchangeIdResponse response, state_->Exchange(request, options));
  return response.id();
}

absl::StatusOr<std::vector<std::string>> LauncherLink::GatherIds(const std::string& name,
                                                                 const std::string& own,
                                                                 const ExchangeOptions& options) {
  RW_ASSIGN_OR_RETURN(proto::ExchangeIdRequest request, state_->NewRequest(name, options));
  request.set_from_all(true);
  request.set_id(own);
  RW_ASSIGN_OR_RETURN(const proto::ExchangeIdResponse response, state_->Exchange(request, options));
  return std::vector<std::string>(response.ids().begin(), response.ids().end());
}

void LauncherLink::WatchForAbort(std::function<void(const absl::StatusOr<std::string>&)> on_abort) {
  State& state = *state_;
  state.watch_request.set_attempt(attempt());
  state.watch_request.set_rank(rank());
  state.supervision->async()->AwaitAbort(
      &state.watch_context, &state.watch_request, &state.notice,
      [&state, on_abort = std::move(on_abort)](const grpc::Status& status) {
        status.ok() ? on_abort(state.notice.cause()) : on_abort(FromGrpc(status));
      });
}

absl::StatusOr<bool> LauncherLink::SendUpdate(proto::RankUpdate update) {
  update.set_attempt(attempt());
  update.set_rank(rank());
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kUpdateTimeout);
  proto::RankUpdateReply reply;
  RW_RETURN_IF_ERROR(FromGrpc(state_->supervision->Update(&context, update, &reply)));
  return reply.must_abort();
}

}  // namespace rankwatch

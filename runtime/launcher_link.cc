#include "runtime/launcher_link.h"

#include <grpcpp/grpcpp.h>

#include <cstdlib>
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

absl::Status NotLaunched(const char* variable) {
  return absl::FailedPreconditionError(
      absl::StrCat(variable, " is missing or invalid: start this program with `rankwatch run`"));
}

absl::StatusOr<int> ReadNumber(const char* variable) {
  int value = 0;
  if (!absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(variable)), &value)) {
    return NotLaunched(variable);
  }
  return value;
}

}  // namespace

struct LauncherLink::State {
  int rank = 0;
  int world_size = 0;
  int attempt = 0;
  std::unique_ptr<proto::Broker::Stub> broker;
  std::mutex mutex;
  std::map<std::string, int> uses;  // Guarded by mutex.
};

absl::StatusOr<LauncherLink> LauncherLink::FromEnvironment() {
  constexpr char kTargetVariable[] = "RANKWATCH_COORDINATOR";
  const char* target = std::getenv(kTargetVariable);
  if (target == nullptr) return NotLaunched(kTargetVariable);
  auto state = std::make_unique<State>();
  RW_ASSIGN_OR_RETURN(state->rank, ReadNumber("RANK"));
  RW_ASSIGN_OR_RETURN(state->world_size, ReadNumber("WORLD_SIZE"));
  RW_ASSIGN_OR_RETURN(state->attempt, ReadNumber("TORCHELASTIC_RESTART_COUNT"));
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // Clusters often set http_proxy.
  state->broker = proto::Broker::NewStub(
      grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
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
  if (options.timeout <= 0ms || options.timeout > std::chrono::milliseconds(24h)) {
    return absl::InvalidArgumentError("the timeout must be more than zero, and at most a day");
  }
  proto::ExchangeIdRequest request;
  request.set_attempt(attempt());
  request.set_name(name);
  request.set_rank(rank());
  request.mutable_members()->Assign(options.members.begin(), options.members.end());
  request.set_timeout_ms(options.timeout.count());
  {
    const std::lock_guard lock(state_->mutex);
    request.set_use(state_->uses[name]++);
  }
  if (rank() == (options.members.empty() ? 0 : options.members.front())) {
    RW_ASSIGN_OR_RETURN(*request.mutable_id(), create());
  }

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + options.timeout + kReplyMargin);
  proto::ExchangeIdResponse response;
  const grpc::Status status = state_->broker->ExchangeId(&context, request, &response);
  if (status.ok()) return response.id();
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  return absl::Status(
      code,
      absl::StrCat(code == absl::StatusCode::kUnavailable ? "cannot reach the launcher: " : "",
                   status.error_message()));
}

}  // namespace rankwatch

#include "collectives/nccl/nccl_transport.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "base/polling.h"
#include "base/status_macros.h"
#include "collectives/nccl/nccl_call.h"

namespace rankwatch {
namespace {

// Once CUDA's own queue is full, a launch blocks where no abort can reach it.
constexpr size_t kMaxCallsInFlight = 128;

FailureKind KindOf(ncclResult_t result) {
  if (result == ncclRemoteError || result == ncclSystemError) return FailureKind::kPeerLost;
  return result == ncclUnhandledCudaError ? FailureKind::kGpuError : FailureKind::kProgram;
}

}  // namespace

absl::Status NcclTransport::Connect() {
  RW_ASSIGN_OR_RETURN(own_stream_, device_->CreateStream());
  RW_ASSIGN_OR_RETURN(scratch_, device_->Allocate(1));
  ncclUniqueId id = {};
  const auto create = [&]() -> absl::StatusOr<std::string> {
    RW_RETURN_IF_ERROR(Try("making an id", [&] { return ncclGetUniqueId(&id); }).status());
    return std::string(id.internal, sizeof(id.internal));
  };
  RW_ASSIGN_OR_RETURN(const std::string bytes, group_->bootstrap->Broadcast(create));
  bytes.copy(id.internal, sizeof(id.internal));
  return Complete("connecting", [&] {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return ncclCommInitRankConfig(&handle_, group_->size(), id, group_->rank, &config);
  });
}

absl::Status NcclTransport::Submit(Request request, Stream* stream) {
  if (stream != nullptr) RW_RETURN_IF_ERROR(CheckNotCapturing(*stream));
  RW_RETURN_IF_ERROR(CheckReachable(request));
  for (const Backoff backoff; ReapFinished() >= kMaxCallsInFlight; backoff.Pause()) {
    if (group_->halt->raised()) return absl::OkStatus();
  }
  const NcclTarget target = {.stream = NativeStream(stream != nullptr ? *stream : *own_stream_),
                             .rank = group_->rank,
                             .size = group_->size(),
                             .scratch = scratch_.data()};
  // NCCL orders a communicator's kernels, but for one rank it only queues a copy on the stream.
  if (target.size == 1) RW_RETURN_IF_ERROR(QueueAfterEarlierCalls(target.stream));
  group_->calls.Issue(request.call);
  RW_RETURN_IF_ERROR(Complete(NameOf(request.call.operation), [&, target = target]() mutable {
    target.communicator = handle_;
    return EnqueueOnNccl(request, target);
  }));
  // Only now is the kernel in the stream, and may anything be queued after it.
  RW_ASSIGN_OR_RETURN(cudaEvent_t end, context_.RecordEvent(target.stream));
  {
    const std::lock_guard lock(ends_mutex_);
    ends_.push_back(end);
  }
  if (stream != nullptr) return absl::OkStatus();
  // The call's own timeout ends this wait, by raising the halt.
  RW_RETURN_IF_ERROR(own_stream_->Synchronize(Duration::max()));
  ReapFinished();
  return absl::OkStatus();
}

void NcclTransport::Poll() {
  // First, since a broken GPU also shows as a vaguer error from NCCL.
  ReapFinished();
  Try("a collective", [this] { return AsyncResult(); }).IgnoreError();
}

void NcclTransport::Close() {
  const auto finalize = [this] { return handle_ ? ncclCommFinalize(handle_) : ncclSuccess; };
  if (!Complete("closing", finalize).ok()) return;
  Try("closing", [this] { return ncclCommDestroy(ReleaseHandle()); }).IgnoreError();
}

absl::StatusOr<bool> NcclTransport::Try(std::string_view what,
                                        absl::FunctionRef<ncclResult_t()> call) {
  Halt& halt = *group_->halt;
  ncclResult_t result = ncclSuccess;
  std::string detail;
  RW_RETURN_IF_ERROR(context_.Run(what, [&] {
    const std::lock_guard lock(*nccl_mutex_);
    if (halt.raised()) return cudaSuccess;  // The abort may have freed the handle.
    result = call();
    if (result == ncclSuccess || result == ncclInProgress) return cudaSuccess;
    detail = ncclGetLastError(nullptr);
    // CUDA's own words for a sticky error say more.
    const cudaError_t error = result == ncclUnhandledCudaError
                                  ? cudaStreamQuery(NativeStream(*own_stream_))
                                  : cudaSuccess;
    return error == cudaErrorNotReady ? cudaSuccess : error;
  }));
  if (!halt.raised() && (result == ncclSuccess || result == ncclInProgress)) {
    return result == ncclSuccess;
  }
  return halt.Raise(KindOf(result),
                    absl::StrCat("NCCL failed in ", what, ": ", ncclGetErrorString(result),
                                 detail.empty() ? "" : ": ", detail));
}

absl::Status NcclTransport::Complete(std::string_view what,
                                     absl::FunctionRef<ncclResult_t()> call) {
  RW_ASSIGN_OR_RETURN(bool done, Try(what, call));
  for (const Backoff backoff; !done; backoff.Pause()) {
    RW_ASSIGN_OR_RETURN(done, Try(what, [this] { return AsyncResult(); }));
  }
  return absl::OkStatus();
}

ncclResult_t NcclTransport::AsyncResult() {
  ncclResult_t state = ncclSuccess;
  if (handle_ == nullptr) return state;
  const ncclResult_t result = ncclCommGetAsyncError(handle_, &state);
  return result == ncclSuccess ? state : result;
}

absl::Status NcclTransport::CheckNotCapturing(const Stream& stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  RW_RETURN_IF_ERROR(context_.Run(
      "a collective", [&] { return cudaStreamIsCapturing(NativeStream(stream), &capture); }));
  if (capture == cudaStreamCaptureStatusNone) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a collective cannot be captured into a CUDA graph, where no abort could end it; queue it "
      "between graphs");
}

// NCCL would accept host memory, and the kernel would then ruin the whole process.
absl::Status NcclTransport::CheckReachable(const Request& request) {
  if (request.call.count == 0) return absl::OkStatus();
  for (const void* memory : {request.input, static_cast<const void*>(request.output)}) {
    if (memory == nullptr) continue;
    RW_ASSIGN_OR_RETURN(const cudaMemoryType type, context_.TypeOf(memory));
    if (type == cudaMemoryTypeUnregistered) {
      return absl::InvalidArgumentError(absl::StrCat(
          Describe(request.call), ": the GPU cannot reach this memory; use Device::Allocate"));
    }
  }
  return absl::OkStatus();
}

absl::Status NcclTransport::QueueAfterEarlierCalls(cudaStream_t stream) {
  const std::lock_guard lock(ends_mutex_);
  if (ends_.empty()) return absl::OkStatus();
  return context_.Run("ordering streams", [&] {
    return cudaStreamWaitEvent(stream, ends_.back(), cudaEventWaitDefault);
  });
}

size_t NcclTransport::ReapFinished() {
  const std::lock_guard lock(ends_mutex_);
  // The flag is read last, because an aborted kernel also ends without an error.
  while (!ends_.empty() &&
         context_.Poll(0s, [this] { return cudaEventQuery(ends_.front()); }).value_or(false) &&
         !group_->halt->raised()) {
    context_.ReturnEvent(ends_.front());
    ends_.pop_front();
    group_->calls.FinishOldest();
  }
  return ends_.size();
}

}  // namespace rankwatch

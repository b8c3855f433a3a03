// The profiler plug-in that NCCL loads under --nccl-trace. Every entry point reports success: a
// trace is never worth a failure of the program.

#include <algorithm>
#include <new>
#include <string_view>
#include <type_traits>
#include <utility>

#include "progress/nccl_profiler/interface.h"
#include "progress/nccl_profiler/tracer.h"
#include "progress/own_record.h"

namespace rankwatch {
namespace {

constexpr int kSuccess = 0;
// Reads as "unknown".
constexpr uint8_t kUnknown = 0xFF;
// A handle is a ticket. This bit tells a channel's from its parent's.
constexpr uintptr_t kChannelBit = uintptr_t{1} << 63;
// For all launches. It means nothing, but must not be null.
constexpr uintptr_t kLaunchHandle = uintptr_t{1} << 62;

struct Context {
  uint64_t id = 0;
  NcclTracer::Communicator communicator;
};

// NCCL's threads may outlive the static destructors.
static_assert(std::is_trivially_destructible_v<NcclTracer>);
NcclTracer& Tracer() {
  static NcclTracer tracer(OwnRecord().runtime);
  return tracer;
}

template <typename Value, size_t N>
Value LookUp(const std::pair<std::string_view, Value> (&table)[N], const char* name,
             Value otherwise) {
  const auto found = std::ranges::find(table, std::string_view(name == nullptr ? "" : name),
                                       [](const auto& entry) { return entry.first; });
  return found == std::end(table) ? otherwise : found->second;
}

// A type that the record lacks becomes one of its size. All the others have one byte.
DataType TypeNamed(const char* name) {
  using enum DataType;
  static constexpr std::pair<std::string_view, DataType> kTypes[] = {
      {"ncclFloat32", kF32}, {"ncclBfloat16", kBF16}, {"ncclFloat16", kF16}, {"ncclFloat64", kF64},
      {"ncclInt32", kI32},   {"ncclUint32", kI32},    {"ncclInt64", kI64},   {"ncclUint64", kI64}};
  return LookUp(kTypes, name, kU8);
}

Call ToCall(const nccl::Collective& event) {
  using enum Operation;
  static constexpr std::pair<std::string_view, Operation> kOperations[] = {
      {"AllReduce", kAllReduce}, {"AllGather", kAllGather}, {"ReduceScatter", kReduceScatter},
      {"Broadcast", kBroadcast}, {"Reduce", kReduce},       {"AlltoAll", kAllToAll}};
  const Operation operation = LookUp(kOperations, event.function, Operation{kUnknown});
  return {.operation = operation,
          .type = TypeNamed(event.type),
          // NCCL does not tell it.
          .reduction = HasReduction(operation) ? Reduction{kUnknown} : Reduction{},
          .root = HasRoot(operation) ? event.root : 0,
          .count = event.count};
}

Call ToCall(const nccl::Transfer& event) {
  const bool sends = event.function != nullptr && std::string_view(event.function) == "Send";
  return {.operation = sends ? Operation::kSend : Operation::kReceive,
          .type = TypeNamed(event.type),
          .root = sends ? event.peer : 0,
          .source = sends ? 0 : event.peer,
          .count = event.count};
}

uint64_t Enqueue(Context& context, const nccl::Collective& event) {
  return Tracer().Enqueue(context.communicator, context.id, ToCall(event), event.channels);
}

// NCCL states a number of channels for a transfer too, but does not always use them all.
uint64_t Enqueue(Context& context, const nccl::Transfer& event) {
  return Tracer().Enqueue(context.communicator, context.id, ToCall(event), 0);
}

template <typename Details>
uint64_t Enqueue(Context& context, const nccl::WithCommunicator<Details>& event) {
  return Tracer().Enqueue(context.communicator, event.id, ToCall(event.details), 0);
}

int Init(void** context, int* mask, uint64_t id) {
  *context = new (std::nothrow) Context{.id = id};
  // Without the events, NCCL does none of the work for them.
  const bool runtime_is_linked = OwnRecord().runtime.state != 0;
  *mask = runtime_is_linked ? 0
                            : nccl::kLaunchEvent | nccl::kCollectiveEvent | nccl::kTransferEvent |
                                  nccl::kChannelEvent;
  return kSuccess;
}

template <typename Event>
int StartEvent(void* opaque, void** handle, Event* event) {
  // The context of other kinds of event can be a pointer from another process.
  auto* context = static_cast<Context*>(opaque);
  uintptr_t ticket = 0;
  if (event->kind == nccl::kChannelEvent) {
    ticket = reinterpret_cast<uintptr_t>(event->parent);
    Tracer().StartChannel(ticket);
    ticket |= kChannelBit;
  } else if (context != nullptr) {
    if (event->kind == nccl::kLaunchEvent) {
      Tracer().BeginLaunch(context->communicator);
      ticket = kLaunchHandle;
    }
    if (event->kind == nccl::kCollectiveEvent) ticket = Enqueue(*context, event->collective);
    if (event->kind == nccl::kTransferEvent) ticket = Enqueue(*context, event->transfer);
  }
  *handle = reinterpret_cast<void*>(ticket);
  return kSuccess;
}

int StopEvent(void* handle) {
  const auto ticket = reinterpret_cast<uintptr_t>(handle);
  if ((ticket & kChannelBit) != 0) Tracer().FinishChannel(ticket & ~kChannelBit);
  return kSuccess;
}

int IgnoreState(void*, int, void*) { return kSuccess; }

int Finalize(void* opaque) {
  auto* context = static_cast<Context*>(opaque);
  if (context != nullptr) Tracer().Close(context->communicator);
  delete context;
  return kSuccess;
}

int InitV3(void** context, int* mask) { return Init(context, mask, 0); }

int InitV4(void** context, int* mask, const char*, uint64_t id, int, int, int, void*) {
  return Init(context, mask, id);
}

int InitV5(void** context, uint64_t id, int* mask, const char*, int, int, int, void*) {
  return Init(context, mask, id);
}

template <typename Profiler>
constexpr Profiler WithInit(decltype(Profiler::init) init) noexcept {
  return {"rankwatch", init, StartEvent, StopEvent, IgnoreState, Finalize};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names that NCCL looks for.
extern "C" {
constinit auto ncclProfiler_v3 = WithInit<nccl::ProfilerV3>(InitV3);
constinit auto ncclProfiler_v4 = WithInit<nccl::ProfilerV4>(InitV4);
constinit auto ncclProfiler_v5 = WithInit<nccl::ProfilerV5>(InitV5);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace rankwatch

#include "tests/simulated_gpu/nccl_profiler.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

namespace simulated_gpu {
namespace {

namespace nccl = rankwatch::nccl;

constexpr uint8_t kChannels = 2;
// In the order of NcclOperation::Kind.
constexpr const char* kFunctions[] = {"AllReduce",     "Broadcast", "Reduce", "AllGather",
                                      "ReduceScatter", "Send",      "Recv"};
// In the order of ncclDataType_t. NCCL has no name for unsigned bytes.
constexpr const char* kTypes[] = {"ncclInt8",    "Unknown",     "ncclInt32",   "ncclUint32",
                                  "ncclInt64",   "ncclUint64",  "ncclFloat16", "ncclFloat32",
                                  "ncclFloat64", "ncclBfloat16"};

}  // namespace

Profiler::Profiler(const ncclUniqueId& id, int rank, int size) : rank_(rank) {
  const char* path = std::getenv("NCCL_PROFILER_PLUGIN");
  void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return;
  plugin_ = static_cast<const nccl::ProfilerV5*>(dlsym(library, "ncclProfiler_v5"));
  const uint64_t hash = std::hash<std::string_view>()({id.internal, sizeof(id.internal)});
  if (plugin_ != nullptr &&
      plugin_->init(&context_, hash, &mask_, nullptr, 1, size, rank, nullptr) != ncclSuccess) {
    plugin_ = nullptr;
  }
}

void* Profiler::Start(nccl::EventV5 event) {
  void* handle = nullptr;
  event.rank = rank_;
  if (plugin_ != nullptr && (mask_ & event.kind) != 0) {
    plugin_->start_event(context_, &handle, &event);
  }
  return handle;
}

std::vector<void*> Profiler::Launch(const std::vector<NcclOperation>& operations) {
  void* launch = Start({.kind = nccl::kLaunchEvent});
  std::vector<void*> events;
  if (launch == nullptr) return events;  // As NCCL 2.26 does.
  for (const NcclOperation& operation : operations) {
    const char* function = kFunctions[static_cast<int>(operation.kind)];
    const char* type = kTypes[operation.type];
    if (operation.kind >= NcclOperation::Kind::kSend) {
      events.push_back(
          Start({.kind = nccl::kTransferEvent,
                 .transfer = {function, nullptr, type, operation.count, operation.root}}));
    } else {
      events.push_back(Start({.kind = nccl::kCollectiveEvent,
                              .collective = {0, function, operation.input, operation.output,
                                             operation.count, operation.root, type, kChannels}}));
    }
  }
  Stop(events);
  Stop({launch});
  return events;
}

std::vector<void*> Profiler::StartChannels(const std::vector<void*>& parents) {
  std::vector<void*> events;
  for (void* parent : parents) {
    for (int channel = 0; channel < kChannels; ++channel) {
      events.push_back(Start({.kind = nccl::kChannelEvent, .parent = parent}));
    }
  }
  return events;
}

void Profiler::Stop(const std::vector<void*>& events) {
  for (void* event : events) {
    if (event != nullptr) plugin_->stop_event(event);
  }
}

void Profiler::Finalize() {
  if (plugin_ != nullptr && context_ != nullptr) plugin_->finalize(context_);
}

}  // namespace simulated_gpu

// The part of NCCL's profiler interface that we use, in versions 3 (NCCL 2.26), 4 (2.27) and 5
// (2.28 and later). NCCL installs no header for it. The structures of events omit trailing fields.
//
// For each kernel launch, NCCL starts a launch event, then starts and stops an event for each
// collective or transfer in it, all before the kernel has run. Another thread then starts and stops
// an event for each channel as the GPU gets there, whose parent is that stopped event.
// NCCL 2.26 tells nothing more of a launch whose event was given a null handle.

#ifndef RANKWATCH_PROGRESS_NCCL_PROFILER_INTERFACE_H_
#define RANKWATCH_PROGRESS_NCCL_PROFILER_INTERFACE_H_

#include <cstddef>
#include <cstdint>

namespace rankwatch::nccl {

// Kinds of event, and bits of the mask by which a plug-in asks for them.
inline constexpr int kLaunchEvent = 1 << 0;  // NCCL calls it a group.
inline constexpr int kCollectiveEvent = 1 << 1;
inline constexpr int kTransferEvent = 1 << 2;
inline constexpr int kChannelEvent = 1 << 6;

struct Collective {
  uint64_t sequence;  // Counted per function, which is of no use to us.
  const char* function;
  const void* input;
  void* output;
  size_t count;
  int root;
  const char* type;
  uint8_t channels;  // In version 3, only an upper bound.
};

struct Transfer {
  const char* function;
  void* buffer;
  const char* type;
  size_t count;
  int peer;
};

// Version 3 names the communicator in each event; later ones do so once, in `init`.
template <typename Details>
struct WithCommunicator {
  const char* name;
  uint64_t id;
  Details details;
};

template <typename Kind, typename CollectiveDetails, typename TransferDetails>
struct Event {
  Kind kind;
  void* parent;
  int rank;
  union {
    CollectiveDetails collective;
    TransferDetails transfer;
  };
};
using EventV3 = Event<uint8_t, WithCommunicator<Collective>, WithCommunicator<Transfer>>;
using EventV4 = Event<uint8_t, Collective, Transfer>;
using EventV5 = Event<uint64_t, Collective, Transfer>;

// Each function returns an ncclResult_t.
template <typename EventType, typename... InitArguments>
struct Profiler {
  const char* name;
  int (*init)(void** context, InitArguments...);
  int (*start_event)(void* context, void** handle, EventType* event);
  int (*stop_event)(void* handle);
  int (*record_event_state)(void* handle, int state, void* details);
  int (*finalize)(void* context);
};
// The int* is the mask, the uint64_t the communicator's id, and the text its name. Then come the
// numbers of nodes and ranks, the rank, and a logger.
using ProfilerV3 = Profiler<EventV3, int*>;
using ProfilerV4 = Profiler<EventV4, int*, const char*, uint64_t, int, int, int, void*>;
using ProfilerV5 = Profiler<EventV5, uint64_t, int*, const char*, int, int, int, void*>;

}  // namespace rankwatch::nccl

#endif  // RANKWATCH_PROGRESS_NCCL_PROFILER_INTERFACE_H_

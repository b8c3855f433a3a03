#include "runtime/runtime_record.h"

#include <atomic>

#include "progress/own_record.h"

namespace rankwatch {
namespace {

template <size_t N>
void Write(std::string_view text, char (&field)[N]) {
  field[text.copy(field, N - 1)] = '\0';
}

// Each number is written after the fields that it vouches for.
template <typename Enum>
void Publish(Enum value, uint32_t& field) {
  std::atomic_ref(field).store(static_cast<uint32_t>(value), std::memory_order_release);
}

}  // namespace

void RecordJoined(std::string_view device, bool handles_stop) {
  RankwatchRuntimeRecord& record = OwnRecord().runtime;
  record.handles_stop = handles_stop;
  Write(device, record.device);
  Publish(RuntimeState::kJoined, record.state);
}

void RecordFailure(const Halt::Failure& failure) {
  RankwatchRuntimeRecord& record = OwnRecord().runtime;
  Write(failure.message, record.failure_message);
  Publish(failure.kind, record.failure);
}

void RecordAborted(Duration drain_time, std::string_view gap) {
  RankwatchRuntimeRecord& record = OwnRecord().runtime;
  record.drain_us = std::chrono::duration_cast<std::chrono::microseconds>(drain_time).count();
  Write(gap, record.drain_gap);
  Publish(RuntimeState::kAborted, record.state);
}

void RecordLeft() { Publish(RuntimeState::kLeft, OwnRecord().runtime.state); }

}  // namespace rankwatch

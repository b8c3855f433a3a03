#include "progress/nccl_profiler/tracer.h"

#include <atomic>
#include <cstdio>

namespace rankwatch {
namespace {

// The host can be far ahead of the GPU. Its queued calls must not crowd out the running one, the
// finished ones, or those of other communicators.
constexpr int kMaxUnfinishedInRecord = 6;

bool IsFinished(CallState state) { return state >= CallState::kDone; }

// From the id, which unlike the name that a program may give is sure to be equal on all ranks.
Journal::Name NameOf(uint64_t communicator_id) {
  Journal::Name name = {};
  std::snprintf(name.data(), name.size(), "nccl-%08x",
                static_cast<uint32_t>(communicator_id ^ communicator_id >> 32));
  return name;
}

void SetState(NcclTracer::TracedCall& call, CallState state) {
  if (IsFinished(call.state)) return;
  call.state = state;
  Journal::SetState(call.entry, state);
  if (call.entry != nullptr && IsFinished(state)) --call.communicator->unfinished_in_record;
}

}  // namespace

void NcclTracer::BeginLaunch(Communicator& communicator) {
  const std::lock_guard lock(mutex_);
  ++communicator.launches;
}

uint64_t NcclTracer::Enqueue(Communicator& communicator, uint64_t communicator_id, const Call& call,
                             int channels) {
  const std::lock_guard lock(mutex_);
  const uint64_t sequence =
      ++(call.is_point_to_point() ? communicator.transfers : communicator.collectives);
  TracedCall& slot = calls_[++tickets_ % calls_.size()];
  if (slot.ticket != 0 || RuntimeOwnsRecord()) return 0;
  slot = {.ticket = tickets_,
          .communicator = &communicator,
          .communicator_id = communicator_id,
          .launch = communicator.launches,
          .sequence = sequence,
          .call = call,
          .channels_to_start = channels};
  (communicator.oldest == nullptr ? communicator.oldest : communicator.newest->next) = &slot;
  communicator.newest = &slot;
  if (communicator.first_unrecorded == nullptr) communicator.first_unrecorded = &slot;
  Publish(communicator);
  return tickets_;
}

void NcclTracer::StartChannel(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  TracedCall* call = FindUnfinished(ticket);
  if (call == nullptr) return;
  --call->channels_to_start;
  ++call->channels_running;
  // A communicator's kernels run in order, and some kinds never report their channels.
  for (TracedCall* earlier = call->communicator->oldest; earlier->launch < call->launch;
       earlier = earlier->next) {
    SetState(*earlier, CallState::kDone);
  }
  SetState(*call, CallState::kRunning);
  Publish(*call->communicator);
}

void NcclTracer::FinishChannel(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  TracedCall* call = FindUnfinished(ticket);
  if (call == nullptr || --call->channels_running > 0 || call->channels_to_start > 0) return;
  SetState(*call, CallState::kDone);
  Publish(*call->communicator);
}

void NcclTracer::Close(Communicator& communicator) {
  const std::lock_guard lock(mutex_);
  for (TracedCall* call = communicator.oldest; call != nullptr; call = call->next) {
    if (!RuntimeOwnsRecord()) SetState(*call, CallState::kAborted);
    call->ticket = 0;
  }
}

NcclTracer::TracedCall* NcclTracer::FindUnfinished(uint64_t ticket) {
  TracedCall& call = calls_[ticket % calls_.size()];
  const bool found = ticket != 0 && call.ticket == ticket && !IsFinished(call.state);
  return found && !RuntimeOwnsRecord() ? &call : nullptr;
}

// Calls enter the record in their order, as there is room.
void NcclTracer::Publish(Communicator& communicator) {
  for (TracedCall*& call = communicator.first_unrecorded; call != nullptr; call = call->next) {
    const bool finished = IsFinished(call->state);
    if (!finished && communicator.unfinished_in_record >= kMaxUnfinishedInRecord) break;
    call->entry =
        journal_.Add(NameOf(call->communicator_id), call->sequence, call->call, call->state);
    if (finished) continue;
    if (call->entry == nullptr) break;
    ++communicator.unfinished_in_record;
  }
  for (TracedCall*& call = communicator.oldest;
       call != communicator.first_unrecorded && IsFinished(call->state); call = call->next) {
    call->ticket = 0;
  }
}

bool NcclTracer::RuntimeOwnsRecord() const {
  return std::atomic_ref(record_.state).load(std::memory_order_relaxed) != 0;
}

}  // namespace rankwatch

#include "signal/capture/capture.h"

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/procfs.h"
#include "base/text.h"
#include "signal/capture/fault_description.h"
#include "signal/capture/frozen_process.h"
#include "signal/capture/python_stacks.h"
#include "signal/capture/unwinder.h"

namespace rankwatch {
namespace {

constexpr Duration kStopTimeout = 1s;
// The threads that have stopped wait this long for one that does not.
constexpr Duration kBriefStopTimeout = 250ms;
constexpr uint64_t kMaxCopiedStackBytes = uint64_t{1} << 20;
constexpr uint64_t kRedZoneBytes = 128;

using Emit = std::function<void(proto::CapturedProcess)>;

struct LivingThread {
  pid_t tid = 0;  // 0 if the process is gone.
  std::string maps;
};

// Any will do, and the main one may have exited.
LivingThread FindLivingThread(const proto::CaptureTarget& target) {
  if (target.gone()) return {};
  for (const pid_t tid : ListNumberedEntries(absl::StrCat("/proc/", target.pid(), "/task"))) {
    if (std::string maps = ReadProcFile(tid, "maps"); !maps.empty()) return {tid, std::move(maps)};
  }
  return {};
}

// Captures one process in three steps, of which only Sample needs it to be held still.
class ProcessCapture {
 public:
  ProcessCapture(const proto::CaptureTarget& target, const LivingThread& living)
      : target_(target),
        map_(living.tid != 0 ? living.maps : target.fault().maps()),
        live_(living.tid != 0 ? Memory::OfProcess(living.tid, map_) : std::nullopt),
        snapshot_(Memory::OfSnapshot(target.fault().stack_address(), target.fault().stack(), map_)),
        modules_(map_, live_ ? *live_ : snapshot_),
        unwinder_(map_, live_ ? *live_ : snapshot_, modules_) {
    process_.set_pid(target.pid());
    process_.set_name(ToValidUtf8(target.fault().process_name()));
    if (living.tid != 0) {
      process_.set_name(ToValidUtf8(ReadProcessStat(target.pid()).value_or(ProcessStat()).name));
      process_.set_resident_memory(
          ProcField(ReadProcFile(living.tid, "status"), "VmRSS").value_or(0) << 10);
    }
    if (live_) python_ = FindPython(map_, *live_, modules_);
  }

  // Takes all that changes while the process runs. With `unwind_later` it only copies the stacks.
  void Sample(const FrozenProcess& frozen, bool unwind_later) {
    for (const auto& [tid, thread] : frozen.threads()) threads_.push_back({tid, thread});
    std::ranges::stable_partition(threads_,
                                  [&](const Thread& t) { return t.tid == target_.pid(); });
    if (!frozen.denial().empty()) process_.add_gaps(frozen.denial());
    if (target_.has_fault()) PutFaultingThreadFirst();
    if (!live_) return;
    live_->Forget();
    std::optional<PythonStacks> python;
    if (python_.ok() && python_->has_value()) python.emplace(**python_, *live_);
    for (Thread& thread : threads_) {
      if (!thread.state.registers) continue;
      if (python) thread.python = python->Read(thread.tid, thread.state.thread_pointer);
      if (!unwind_later || !CopyStack(thread.state)) {
        thread.native = unwinder_.Unwind(*thread.state.registers);
      }
    }
  }

  proto::CapturedProcess Finish(Duration paused) {
    if (threads_.empty() || (threads_.size() == 1 && threads_[0].only_in_snapshot)) {
      process_.add_gaps(target_.has_fault()
                            ? "it died before it could be captured, so only the faulting thread is "
                              "known, from a copy of its stack made at the fault"
                            : "it ended before it could be captured");
    }
    if (!python_.ok()) process_.add_gaps(python_.status().message());
    if (target_.has_fault()) {
      if (threads_.empty()) PutFaultingThreadFirst();
      *process_.mutable_fault() = DescribeFault(target_.fault(), map_);
    }
    for (Thread& thread : threads_) Record(thread);
    process_.set_paused_us(paused / 1us);

    proto::CapturedProcess captured;
    *captured.mutable_process() = std::move(process_);
    std::set<std::string> paths;
    for (const Mapping& mapping : map_.mappings()) {
      if (mapping.executable && mapping.IsFile()) paths.insert(ToValidUtf8(mapping.path));
    }
    captured.mutable_libraries()->Assign(paths.begin(), paths.end());
    return captured;
  }

 private:
  struct Thread {
    pid_t tid;
    FrozenThread state;
    bool only_in_snapshot = false;
    std::optional<RawStack> native;
    PythonStack python;
  };

  void PutFaultingThreadFirst() {
    const proto::FaultSnapshot& fault = target_.fault();
    // It now sits in a signal handler, so its stack starts from the registers of the fault.
    Thread faulting = {fault.tid(), {.name = fault.thread_name(), .registers = RegistersOf(fault)}};
    const auto frozen = std::ranges::find(threads_, fault.tid(), &Thread::tid);
    faulting.only_in_snapshot = threads_.empty();
    if (frozen != threads_.end()) {
      faulting.state.thread_pointer = frozen->state.thread_pointer;
      threads_.erase(frozen);
    }
    threads_.insert(threads_.begin(), std::move(faulting));
  }

  bool CopyStack(const FrozenThread& thread) {
    const uint64_t sp = (*thread.registers)[REG_RSP];
    const Mapping* stack = map_.FindAtOrAbove(sp);
    if (stack == nullptr) return false;
    // A thread's control block lies at the top of its stack, which other memory may adjoin.
    const uint64_t top =
        thread.thread_pointer > sp ? std::min(thread.thread_pointer, stack->end) : stack->end;
    // Anywhere else it may be on a signal stack, or a coroutine's, and continue on another.
    const bool is_usual = stack->path == "[stack]" || top == thread.thread_pointer;
    return is_usual && top - sp <= kMaxCopiedStackBytes && live_->Keep(sp - kRedZoneBytes, top);
  }

  void Record(Thread& sampled) {
    const FrozenThread& state = sampled.state;
    proto::Thread& thread = *process_.add_threads();
    thread.set_tid(sampled.tid);
    thread.set_name(ToValidUtf8(state.name));
    if (state.state != '?') thread.set_state(std::string(1, state.state));
    thread.set_wait_channel(ToValidUtf8(state.wait_channel));
    const auto explain = [&](std::string_view gap) {
      if (thread.gap().empty()) thread.set_gap(gap);
    };
    explain(state.gap);
    const bool faulted = target_.has_fault() && sampled.tid == target_.fault().tid();
    if (!state.registers || (!live_ && !faulted)) return explain("its memory could not be read");

    if (!sampled.native) sampled.native = unwinder_.Unwind(*state.registers);
    const std::vector<RawFrame>& native = sampled.native->frames;
    explain(sampled.native->gap);
    explain(sampled.python.gap);
    std::vector<size_t> places;
    if (!sampled.python.frames.empty()) {
      places = PlacePythonFrames(**python_, sampled.python, *sampled.native);
      if (places.back() + 1 == native.size()) {
        explain("the last Python frames belong somewhere among the native ones");
      }
    }
    for (size_t i = 0, next = 0; i < native.size(); ++i) {
      AddFrame(native[i], thread);
      for (; next < places.size() && places[next] == i; ++next) {
        proto::Frame& frame = *thread.add_frames();
        frame.set_python(true);
        frame.set_omitted_before(sampled.python.frames[next].omitted_before);
        *frame.add_symbols() = sampled.python.frames[next].call;
      }
    }
  }

  void AddFrame(const RawFrame& raw, proto::Thread& thread) {
    proto::Frame& frame = *thread.add_frames();
    frame.set_pc(raw.pc);
    frame.set_source(raw.source);
    frame.set_omitted_before(raw.omitted_before);
    if (const LoadedModule* module = modules_.Find(raw.lookup_pc)) {
      frame.set_module(IndexOf(*module));
      frame.set_offset(raw.lookup_pc - module->bias);
    }
  }

  int IndexOf(const LoadedModule& module) {
    const auto [entry, is_new] = indices_.try_emplace(&module, process_.modules_size());
    if (is_new) {
      proto::Module& added = *process_.add_modules();
      added.set_path(ToValidUtf8(module.path));
      added.set_build_id(module.build_id);
      // Nothing else could tell the symbolizer that the file at that path is another.
      if (module.deleted && module.build_id.empty()) {
        added.set_gap("its file was replaced or deleted after it was loaded");
      }
    }
    return entry->second;
  }

  const proto::CaptureTarget& target_;
  const MemoryMap map_;
  std::optional<Memory> live_;
  Memory snapshot_;
  LoadedModules modules_;
  Unwinder unwinder_;
  absl::StatusOr<std::optional<PythonRuntime>> python_ = std::nullopt;
  std::vector<Thread> threads_;  // The faulting one first, else the main one.
  proto::Process process_;
  std::map<const LoadedModule*, int> indices_;
};

// All at once, which gives one consistent picture and stops busy ranks competing with us.
void CaptureTogether(const proto::CaptureRequest& request, const Emit& emit) {
  std::vector<std::optional<FrozenProcess>> frozen(request.targets_size());
  for (int i = 0; i < request.targets_size(); ++i) {
    if (!request.targets(i).gone()) frozen[i].emplace(request.targets(i).pid());
  }
  for (int i = 0; i < request.targets_size(); ++i) {
    if (frozen[i]) frozen[i]->AwaitStop(kStopTimeout);
    ProcessCapture capture(request.targets(i), FindLivingThread(request.targets(i)));
    if (frozen[i]) capture.Sample(*frozen[i], false);
    emit(capture.Finish(frozen[i] ? frozen[i]->held_for() : Duration()));
  }
}

void CaptureBriefly(const proto::CaptureRequest& request, const Emit& emit) {
  std::list<FrozenProcess> frozen;
  for (const proto::CaptureTarget& target : request.targets()) {
    ProcessCapture capture(target, FindLivingThread(target));
    Duration paused = {};
    if (!target.gone()) {
      FrozenProcess& process = frozen.emplace_back(target.pid());
      process.AwaitStop(kBriefStopTimeout);
      capture.Sample(process, true);
      process.Release();
      paused = process.held_for();
    }
    emit(capture.Finish(paused));
    // A thread that was stuck in the kernel may have stopped since.
    for (FrozenProcess& process : frozen) process.Release();
  }
}

}  // namespace

void Capture(const proto::CaptureRequest& request, const Emit& emit) {
  if (request.briefly()) {
    CaptureBriefly(request, emit);
  } else {
    CaptureTogether(request, emit);
  }
}

}  // namespace rankwatch

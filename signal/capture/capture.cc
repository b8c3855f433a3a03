#include "signal/capture/capture.h"

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/procfs.h"
#include "base/text.h"
#include "signal/capture/fault_description.h"
#include "signal/capture/frozen_process.h"
#include "signal/capture/unwinder.h"

namespace rankwatch {
namespace {

constexpr Duration kStopTimeout = 1s;

using Threads = std::map<pid_t, FrozenThread>;

// Unwinds threads into a proto::Process, and lists the modules that their frames refer to.
class StackRecorder {
 public:
  StackRecorder(const MemoryMap& map, Memory& memory, proto::Process& process)
      : modules_(map, memory), unwinder_(map, memory, modules_), process_(process) {}

  void Record(const Registers& registers, proto::Thread& thread) {
    const RawStack stack = unwinder_.Unwind(registers);
    if (thread.gap().empty()) thread.set_gap(stack.gap);
    for (const RawFrame& raw : stack.frames) {
      proto::Frame& frame = *thread.add_frames();
      frame.set_pc(raw.pc);
      frame.set_source(raw.source);
      frame.set_omitted_before(raw.omitted_before);
      if (const LoadedModule* module = modules_.Find(raw.lookup_pc)) {
        frame.set_module(IndexOf(*module));
        frame.set_offset(raw.lookup_pc - module->bias);
      }
    }
  }

 private:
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

  LoadedModules modules_;
  Unwinder unwinder_;
  proto::Process& process_;
  std::map<const LoadedModule*, int> indices_;
};

proto::Thread& AddThread(pid_t tid, const FrozenThread& frozen, proto::Process& process) {
  proto::Thread& thread = *process.add_threads();
  thread.set_tid(tid);
  thread.set_name(ToValidUtf8(frozen.name));
  if (frozen.state != '?') thread.set_state(std::string(1, frozen.state));
  thread.set_wait_channel(ToValidUtf8(frozen.wait_channel));
  thread.set_gap(frozen.gap);
  return thread;
}

void ListLibraries(const MemoryMap& map, proto::CapturedProcess& captured) {
  std::set<std::string> paths;
  for (const Mapping& mapping : map.mappings()) {
    if (mapping.executable && mapping.IsFile()) paths.insert(ToValidUtf8(mapping.path));
  }
  captured.mutable_libraries()->Assign(paths.begin(), paths.end());
}

proto::CapturedProcess CaptureProcess(const proto::CaptureTarget& target, const Threads& threads) {
  proto::CapturedProcess captured;
  proto::Process& process = *captured.mutable_process();
  const proto::FaultSnapshot& fault = target.fault();
  process.set_pid(target.pid());
  process.set_name(ToValidUtf8(fault.process_name()));

  // Through any living thread, since the main one may have exited.
  const pid_t living = threads.empty() ? 0 : threads.begin()->first;
  std::string maps;
  if (living != 0) {
    maps = ReadProcFile(living, "maps");
    process.set_name(ToValidUtf8(ReadProcessStat(target.pid()).value_or(ProcessStat()).name));
    process.set_resident_memory(ProcField(ReadProcFile(living, "status"), "VmRSS").value_or(0)
                                << 10);
  }
  const MemoryMap map(maps.empty() ? fault.maps() : maps);
  ListLibraries(map, captured);
  std::optional<Memory> live = living != 0 ? Memory::OfProcess(living, map) : std::nullopt;
  Memory snapshot = Memory::OfSnapshot(fault.stack_address(), fault.stack(), map);
  StackRecorder recorder(map, live ? *live : snapshot, process);

  if (target.has_fault()) {
    *process.mutable_fault() = DescribeFault(fault, map);
    // It now sits in a signal handler, so its stack starts from the registers of the fault.
    recorder.Record(RegistersOf(fault),
                    AddThread(fault.tid(), {.name = fault.thread_name()}, process));
  }
  const auto add = [&](pid_t tid, const FrozenThread& frozen) {
    if (target.has_fault() && tid == fault.tid()) return;
    proto::Thread& thread = AddThread(tid, frozen, process);
    if (frozen.registers && live) {
      recorder.Record(*frozen.registers, thread);
    } else if (thread.gap().empty()) {
      thread.set_gap("its memory could not be read");
    }
  };
  if (threads.contains(target.pid())) add(target.pid(), threads.at(target.pid()));
  for (const auto& [tid, frozen] : threads) {
    if (tid != target.pid()) add(tid, frozen);
  }
  if (threads.empty()) {
    process.add_gaps(target.has_fault()
                         ? "it died before it could be captured, so only the faulting thread is "
                           "known, from a copy of its stack made at the fault"
                         : "it ended before it could be captured");
  }
  return captured;
}

}  // namespace

void Capture(const proto::CaptureRequest& request,
             const std::function<void(proto::CapturedProcess)>& emit) {
  // All at once, which gives one consistent picture and stops busy ranks competing with us.
  std::vector<std::unique_ptr<FrozenProcess>> frozen;
  for (const proto::CaptureTarget& target : request.targets()) {
    frozen.push_back(target.gone() ? nullptr : std::make_unique<FrozenProcess>(target.pid()));
  }
  for (int i = 0; i < request.targets_size(); ++i) {
    FrozenProcess* process = frozen[i].get();
    if (process == nullptr) {
      emit(CaptureProcess(request.targets(i), {}));
      continue;
    }
    process->AwaitStop(kStopTimeout);
    proto::CapturedProcess captured = CaptureProcess(request.targets(i), process->threads());
    if (!process->denial().empty()) captured.mutable_process()->add_gaps(process->denial());
    emit(std::move(captured));
  }
}

}  // namespace rankwatch

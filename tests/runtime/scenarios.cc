// The scenarios that any device can play.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <latch>

#include "absl/strings/str_cat.h"
#include "tests/runtime/scenario.h"

namespace rankwatch {
namespace {

// Until the launcher's second attempt, or for ever.
absl::Status Train(const Scene& scene) {
  scene.Say("ready");
  for (int step = 0; scene.job.attempt() == 0 || step < 20; ++step) {
    RW_RETURN_IF_ERROR(scene.job.BeginStep(step));
    RW_RETURN_IF_ERROR(scene.AllReduce(&scene.job.stream()));
    RW_RETURN_IF_ERROR(scene.job.stream().Synchronize());
  }
  return absl::OkStatus();
}

// The last rank never makes the call, and the others wait for it in the place that is named.
absl::Status Wait(const Scene& scene) {
  Job& job = scene.job;
  Stream& stream = job.stream();
  const std::string& place = scene.argument;
  RW_ASSIGN_OR_RETURN(Communicator * side, job.CreateGroup("side", job.world().members()));
  RW_RETURN_IF_ERROR(scene.AllReduce(nullptr, side));
  if (scene.is_odd_one()) scene.Idle();
  const bool queues =
      place != "blocking" && place != "receive" && place != "group" && place != "check";
  if (queues) RW_RETURN_IF_ERROR(scene.AllReduce(&stream));
  if (place == "two_groups") RW_RETURN_IF_ERROR(scene.AllReduce(&stream, side));
  scene.Say("ready");

  if (place == "blocking") return scene.AllReduce();
  if (place == "receive") {
    return job.world().Receive(scene.data, 1, DataType::kF32, job.world_size() - 1);
  }
  if (place == "group") return job.CreateGroup("late", job.world().members()).status();
  if (place == "leave") return job.Leave();
  while (place == "check" || place == "queue") {
    RW_RETURN_IF_ERROR(place == "check" ? job.Check() : scene.AllReduce(&stream));
    usleep(100);
  }
  while (place == "full_queue") RW_RETURN_IF_ERROR(stream.Fill(scene.data, 0, 1));
  if (place == "event") {
    RW_ASSIGN_OR_RETURN(const std::unique_ptr<Event> event, stream.Record());
    RW_ASSIGN_OR_RETURN(Stream * other, job.device().CreateStream());
    RW_RETURN_IF_ERROR(other->WaitFor(*event));
    return other->Synchronize();
  }
  if (place == "threads") {
    auto other = std::async(std::launch::async, [&] { return scene.AllReduce(nullptr, side); });
    return std::max(stream.Synchronize(), other.get(),
                    [](const auto& a, const auto& b) { return !a.ok() && b.ok(); });
  }
  float result = 0;
  if (place == "copy") RW_RETURN_IF_ERROR(stream.Copy(&result, scene.data, sizeof(result)));
  return stream.Synchronize();
}

// Rank 0 has work of its own on its stream that never ends.
absl::Status BusyStream(const Scene& scene) {
  if (scene.is_odd_one()) scene.Idle();
  std::latch started(scene.job.rank() == 0 ? 1 : 0);
  const auto never_end = [&started] {
    started.count_down();
    while (true) pause();
  };
  if (scene.job.rank() == 0) RW_RETURN_IF_ERROR(scene.job.stream().Enqueue(never_end));
  started.wait();
  RW_RETURN_IF_ERROR(scene.AllReduce(&scene.job.stream()));
  scene.Say("ready");
  return scene.job.stream().Synchronize();
}

// Each rank sends to the next, and the last one does so only once it is told to, by a file.
absl::Status LateRing(const Scene& scene) {
  const int rank = scene.job.rank();
  const int size = scene.job.world_size();
  scene.Say("ready");
  while (scene.is_odd_one() && access("go", F_OK) != 0) usleep(1000);
  return scene.job.world().SendReceive(scene.data, (rank + 1) % size,
                                       static_cast<float*>(scene.data) + 1,
                                       (rank + size - 1) % size, 1, DataType::kF32);
}

absl::Status Connect(const Scene& scene) {
  if (scene.is_odd_one()) scene.Idle();
  scene.Say("ready");
  return scene.job.CreateGroup("late", scene.job.world().members()).status();
}

absl::Status Compute(const Scene& scene) { scene.Idle(); }

// The last rank's call differs in the way that is named.
absl::Status Mismatch(const Scene& scene) {
  Communicator& world = scene.job.world();
  const auto differs = [&](const char* way) { return scene.is_odd_one() && scene.argument == way; };
  void* data = scene.data;
  if (scene.argument == "last") {
    return world.AllReduce(data, data, 1, DataType::kF32,
                           scene.is_odd_one() ? Reduction::kMax : Reduction::kSum);
  }
  if (scene.argument == "extra") {
    return world.rank() == 0 ? world.Broadcast(data, data, 1, DataType::kF32, 0) : absl::OkStatus();
  }
  if (scene.argument == "order") {
    std::vector<int> members = world.members();
    if (scene.is_odd_one()) std::ranges::reverse(members);
    return scene.job.CreateGroup("g", members).status();
  }
  if (scene.argument == "transfer") {
    if (scene.is_odd_one()) RW_RETURN_IF_ERROR(world.Receive(data, 16, DataType::kI32, 0));
    if (world.rank() == 0) {
      RW_RETURN_IF_ERROR(world.Send(data, 16, DataType::kF32, world.size() - 1));
    }
    RW_RETURN_IF_ERROR(world.Barrier());
  } else if (differs("operation")) {
    RW_RETURN_IF_ERROR(world.Broadcast(data, data, Scene::kCount, DataType::kF32, 0));
  } else {
    RW_RETURN_IF_ERROR(world.AllReduce(data, data, differs("count") ? 1000 : Scene::kCount,
                                       differs("type") ? DataType::kI32 : DataType::kF32,
                                       differs("reduction") ? Reduction::kMax : Reduction::kSum));
  }
  scene.Say("got data");
  // More than a progress record holds.
  for (int i = 0; i < 100; ++i) RW_RETURN_IF_ERROR(world.Barrier());
  return absl::OkStatus();
}

// The last rank ends in the way that is named. With `others_wait`, it is one call short.
absl::Status End(const Scene& scene, bool others_wait) {
  if (!scene.is_odd_one()) return others_wait ? scene.AllReduce() : absl::OkStatus();
  if (scene.argument == "exit") std::exit(0);
  if (scene.argument == "_exit") _exit(0);
  if (scene.argument == "error") return absl::NotFoundError("no data");
  if (scene.argument == "abort") return scene.job.Abort("the loss is NaN; password=hunter22");
  return absl::OkStatus();
}

// The last rank vanishes. The others make the call that is named once they are told to, by a file.
absl::Status CallTheDead(const Scene& scene) {
  Communicator& world = scene.job.world();
  void* data = scene.data;
  RW_ASSIGN_OR_RETURN(const Buffer other,
                      scene.job.device().Allocate(Scene::kCount * world.size() * sizeof(float)));
  // So that every rank has a connection to lose.
  RW_RETURN_IF_ERROR(world.AllToAll(data, other.data(), 1, DataType::kF32));
  RW_RETURN_IF_ERROR(world.Barrier());
  scene.Say("ready");
  if (scene.is_odd_one()) _exit(0);
  while (access("go", F_OK) != 0) usleep(1000);

  const std::string& call = scene.argument;
  if (call == "barrier") return world.Barrier();
  if (call == "all_gather") return world.AllGather(other.data(), data, 16, DataType::kF32);
  if (call == "all_to_all") return world.AllToAll(other.data(), data, 16, DataType::kF32);
  if (call == "reduce_scatter") {
    return world.ReduceScatter(other.data(), data, 16, DataType::kF32, Reduction::kSum);
  }
  return world.AllReduce(data, data, call == "small_all_reduce" ? 1 : Scene::kCount, DataType::kF32,
                         Reduction::kSum);
}

// Each rank leaves its job to a static destructor, made before or after the runtime's own hook.
std::unique_ptr<Job> early_static;
absl::Status LeaveToStatics(const Scene& scene) {
  static std::unique_ptr<Job> late_static;
  static const Buffer buffer = *scene.job.device().Allocate(64);
  static const std::unique_ptr<Event> event = *scene.job.stream().Record();
  (scene.argument == "early" ? early_static : late_static) = std::move(scene.owner);
  return scene.job.stream().Synchronize();  // Or the GPU may still be busy with the event.
}

absl::Status Fork(const Scene& scene) {
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0 ? scene.AllReduce() : absl::InternalError("the child failed");
}

// Saves on a signal, as a trainer does: all agree on the step, and then work together once more.
absl::Status SaveOnStop(const Scene& scene) {
  RW_ASSIGN_OR_RETURN(const Buffer flag, scene.job.device().Allocate(1, MemoryKind::kHost));
  scene.Say("ready");
  int step = 0;
  bool asked = false;
  for (*flag.data<uint8_t>() = 0; *flag.data<uint8_t>() == 0; ++step) {
    *flag.data<uint8_t>() = asked =
        asked || scene.job.stop_requested() || scene.job.TakeSaveRequest();
    RW_RETURN_IF_ERROR(
        scene.job.world().AllReduce(flag.data(), flag.data(), 1, DataType::kU8, Reduction::kMin));
  }
  RW_RETURN_IF_ERROR(scene.AllReduce());
  scene.Say(absl::StrCat("saved at step ", step));
  return absl::OkStatus();
}

}  // namespace
}  // namespace rankwatch

int main(int argc, char** argv) {
  using namespace rankwatch;  // NOLINT(google-build-using-namespace)
  return RunScenario({{"train", Train},
                      {"wait", Wait},
                      {"busy_stream", BusyStream},
                      {"late_ring", LateRing},
                      {"connect", Connect},
                      {"compute", Compute},
                      {"mismatch", Mismatch},
                      {"end", [](const Scene& scene) { return End(scene, false); }},
                      {"end_early", [](const Scene& scene) { return End(scene, true); }},
                      {"call_the_dead", CallTheDead},
                      {"statics", LeaveToStatics},
                      {"fork", Fork},
                      {"save_on_stop", SaveOnStop}},
                     argc, argv);
}

#include "tests/runtime/scenario.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/files.h"

namespace rankwatch {
namespace {

void Print(std::string_view text) {
  const std::string_view rank = absl::NullSafeStringView(std::getenv("RANK"));
  WriteAll(STDOUT_FILENO, absl::StrCat(rank, " ", text, "\n")).IgnoreError();
}

absl::Status Play(absl::Status (*scenario)(const Scene&), const std::string& argument) {
  Print(absl::StrCat("pid ", getpid()));
  RW_ASSIGN_OR_RETURN(std::unique_ptr<Job> job,
                      Job::Join({.handles_stop = argument == "handles_stop"}));
  RW_ASSIGN_OR_RETURN(const Buffer buffer,
                      job->device().Allocate(Scene::kCount * job->world_size() * sizeof(float)));
  const Scene scene = {job, *job, argument, buffer.data()};
  RW_RETURN_IF_ERROR(job->stream().Fill(buffer.data(), 0, buffer.size()));
  RW_RETURN_IF_ERROR(scene.AllReduce(&job->stream()));
  RW_RETURN_IF_ERROR(job->stream().Synchronize());
  RW_RETURN_IF_ERROR(scenario(scene));
  return job ? job->Leave() : absl::OkStatus();
}

}  // namespace

void Scene::Say(std::string_view text) const { Print(text); }

absl::Status Scene::AllReduce(Stream* stream, Communicator* group) const {
  return (group != nullptr ? *group : job.world())
      .AllReduce(data, data, kCount, DataType::kF32, Reduction::kSum, stream);
}

void Scene::Idle() const {
  Say("ready");
  while (true) pause();
}

int RunScenario(const Scenarios& scenarios, int argc, char** argv) {
  const absl::Status status = Play(scenarios.at(argv[1]), argc > 2 ? argv[2] : "");
  Print(absl::StrCat("returned ", status.ToString()));
  Print(absl::StrCat("time ", absl::ToUnixMicros(absl::Now())));
  return status.ok() ? 0 : 1;
}

}  // namespace rankwatch

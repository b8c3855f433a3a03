// A rank of a job in which something goes wrong: `PROGRAM SCENARIO [ARGUMENT]`. It prints
// "RANK ready" when it is about to wait, and "RANK returned STATUS" at the end.

#ifndef RANKWATCH_TESTS_RUNTIME_SCENARIO_H_
#define RANKWATCH_TESTS_RUNTIME_SCENARIO_H_

#include <map>
#include <string>

#include "runtime/job.h"

namespace rankwatch {

struct Scene {
  std::unique_ptr<Job>& owner;
  Job& job;
  const std::string argument;
  // Device memory for kCount floats from each rank.
  void* const data;
  static constexpr size_t kCount = 1024;

  // The last rank is the one that misbehaves.
  bool is_odd_one() const { return job.rank() == job.world_size() - 1; }
  void Say(std::string_view text) const;
  absl::Status AllReduce(Stream* stream = nullptr, Communicator* group = nullptr) const;
  // Says that it is ready, and makes no further call.
  [[noreturn]] void Idle() const;
};

using Scenarios = std::map<std::string, absl::Status (*)(const Scene&)>;

int RunScenario(const Scenarios& scenarios, int argc, char** argv);

}  // namespace rankwatch

#endif  // RANKWATCH_TESTS_RUNTIME_SCENARIO_H_

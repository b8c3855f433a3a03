#include <cstdio>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "bench/all_reduce_timer.h"
#include "runtime/job.h"

int main(int argc, char** argv) {
  using rankwatch::Job;
  const absl::StatusOr<std::unique_ptr<Job>> job =
      Job::Join({.device = rankwatch::DeviceKind::kCpu});
  CHECK_OK(job.status());
  rankwatch::Communicator& world = (*job)->world();
  const auto sum = [&world](const float* input, float* output, size_t count) {
    const absl::Status status = world.AllReduce(input, output, count, rankwatch::DataType::kF32,
                                                rankwatch::Reduction::kSum);
    if (status.ok()) return;
    std::printf("drained %.6f\n", absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
    std::exit(1);
  };
  rankwatch::TimeAllReduce({world.rank(), world.size(), sum}, argc, argv);
}

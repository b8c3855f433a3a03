#include "bench/all_reduce_timer.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"

namespace rankwatch {
namespace {

constexpr int kBatches = 7;
constexpr double kBatchSeconds = 0.02;
constexpr double kSettleSeconds = 1;

class Timer {
 public:
  explicit Timer(const AllReduceContender& contender) : contender_(contender) {}

  // The kernel takes a moment to spread new processes over the cores, which the first size would
  // pay for.
  void Settle() const {
    const TimePoint start = Clock::now();
    while (Mean(ToSeconds(Clock::now() - start)) < kSettleSeconds) {
    }
  }

  // The median of a few batches. Each ends when the slowest rank has, like the step of a job.
  double SecondsPerCall(const std::function<void()>& call) const {
    Batch(call, 2);
    int calls = 1;
    while (Mean(Batch(call, calls)) < kBatchSeconds) calls *= 2;
    std::vector<double> times(kBatches);
    for (double& time : times) time = Batch(call, calls) / calls;
    std::ranges::sort(times);
    return times[kBatches / 2];
  }

 private:
  double Mean(double value) const {
    auto sum = static_cast<float>(value);
    contender_.sum(&sum, &sum, 1);
    return static_cast<double>(sum) / contender_.size;
  }

  double Batch(const std::function<void()>& call, int calls) const {
    Mean(0);
    const TimePoint start = Clock::now();
    for (int i = 0; i < calls; ++i) call();
    Mean(0);
    return ToSeconds(Clock::now() - start);
  }

  const AllReduceContender& contender_;
};

std::unique_ptr<float[], decltype(&std::free)> Ones(size_t count) {
  constexpr size_t kPage = 4096;
  auto* values =
      static_cast<float*>(std::aligned_alloc(kPage, (count * sizeof(float) / kPage + 1) * kPage));
  std::fill_n(values, count, 1);
  return {values, std::free};
}

}  // namespace

void TimeAllReduce(const AllReduceContender& contender, int argc, char** argv) {
  if (argc > 1 && std::string(argv[1]) == "forever") {
    std::vector<float> zeros(1 << 14);
    contender.sum(zeros.data(), zeros.data(), zeros.size());
    std::printf("pid %d\n", getpid());
    std::fflush(stdout);
    while (true) contender.sum(zeros.data(), zeros.data(), zeros.size());
  }
  const Timer timer(contender);
  timer.Settle();
  for (int i = 1; i < argc; ++i) {
    const size_t bytes = std::stoull(argv[i]);
    const size_t count = bytes / sizeof(float);
    const auto input = Ones(count);
    const auto output = Ones(count);
    const double out_of_place =
        timer.SecondsPerCall([&] { contender.sum(input.get(), output.get(), count); });
    if (std::count(output.get(), output.get() + count, contender.size) !=
        static_cast<ptrdiff_t>(count)) {
      std::abort();
    }
    const double copy =
        timer.SecondsPerCall([&] { std::memcpy(output.get(), input.get(), bytes); });
    std::fill_n(output.get(), count, 0);
    const double in_place =
        timer.SecondsPerCall([&] { contender.sum(output.get(), output.get(), count); });
    if (contender.rank == 0) {
      std::printf("time %zu %g %g %g\n", bytes, out_of_place, in_place, copy);
    }
  }
}

}  // namespace rankwatch

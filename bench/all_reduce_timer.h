// The measurement that both sides of collectives_bench.py make, so that only the call differs.

#ifndef RANKWATCH_BENCH_ALL_REDUCE_TIMER_H_
#define RANKWATCH_BENCH_ALL_REDUCE_TIMER_H_

#include <cstddef>
#include <functional>
#include <string_view>

namespace rankwatch {

struct AllReduceContender {
  int rank;
  int size;
  // Returns when `output` holds the sum over all ranks. It may be `input`.
  std::function<void(const float* input, float* output, size_t count)> sum;
};

// For each size in bytes on the command line, rank 0 prints "time BYTES OUT_OF_PLACE IN_PLACE
// MEMCPY", in seconds. The word "forever" in their place has each rank print its pid and loop.
void TimeAllReduce(const AllReduceContender& contender, int argc, char** argv);

}  // namespace rankwatch

#endif  // RANKWATCH_BENCH_ALL_REDUCE_TIMER_H_

// The arithmetic of reductions on the CPU.

#ifndef RANKWATCH_COLLECTIVES_REDUCE_REDUCE_H_
#define RANKWATCH_COLLECTIVES_REDUCE_REDUCE_H_

#include <cstddef>
#include <string_view>
#include <vector>

#include "progress/call.h"

namespace rankwatch {

struct ReduceArguments {
  void* output;  // May be one of the inputs.
  const void* const* inputs;
  int input_count;
  size_t count;
  DataType type;
  Reduction reduction;
  int divisor;  // For kAverage.
};

// Combines the inputs element by element, strictly from the first to the last, with the widest
// vectors that this processor has. The bits of the result do not depend on that width. f16 and
// bf16 are combined as f32 and rounded once, to the nearest even.
void Reduce(const ReduceArguments& arguments);

struct ReduceKernel {
  std::string_view instruction_set;
  void (*run)(const ReduceArguments&);
};

// Those that this processor can run, the best first.
std::vector<ReduceKernel> UsableReduceKernels();

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_REDUCE_REDUCE_H_

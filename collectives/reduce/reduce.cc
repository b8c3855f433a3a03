#include "collectives/reduce/reduce.h"

namespace rankwatch {

// kernel.cc, compiled three times.
void ReduceAvx512(const ReduceArguments& arguments);
void ReduceAvx2(const ReduceArguments& arguments);
void ReduceSse2(const ReduceArguments& arguments);

std::vector<ReduceKernel> UsableReduceKernels() {
  std::vector<ReduceKernel> kernels;
  if (__builtin_cpu_supports("x86-64-v4")) kernels.push_back({"AVX-512", ReduceAvx512});
  if (__builtin_cpu_supports("x86-64-v3")) kernels.push_back({"AVX2", ReduceAvx2});
  kernels.push_back({"SSE2", ReduceSse2});
  return kernels;
}

void Reduce(const ReduceArguments& arguments) {
  static const auto best = UsableReduceKernels().front().run;
  best(arguments);
}

}  // namespace rankwatch

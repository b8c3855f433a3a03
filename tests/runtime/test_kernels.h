#ifndef RANKWATCH_TESTS_RUNTIME_TEST_KERNELS_H_
#define RANKWATCH_TESTS_RUNTIME_TEST_KERNELS_H_

#include <cstdint>

#include "device/cuda/kernel.h"

namespace rankwatch {

struct WriteIndices {
  int32_t* output;
  RW_KERNEL void operator()(size_t index) const { output[index] = static_cast<int32_t>(index); }
};

}  // namespace rankwatch

#endif  // RANKWATCH_TESTS_RUNTIME_TEST_KERNELS_H_

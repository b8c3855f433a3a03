#ifndef RANKWATCH_TESTS_SIMULATED_GPU_KERNELS_H_
#define RANKWATCH_TESTS_SIMULATED_GPU_KERNELS_H_

#include <cstddef>
#include <string_view>

namespace simulated_gpu {

// A kernel as device/cuda/kernel.h defines them, compiled for the host.
struct Kernel {
  std::string_view name;
  size_t functor_bytes;
  // Pointers are recognized by their value, and stale bytes in the padding could pass for one.
  void (*clear_padding)(void* functor);
  void (*run)(const void* functor, size_t count);
};

// Null if there is none of that name.
const Kernel* FindKernel(std::string_view name);

}  // namespace simulated_gpu

#endif  // RANKWATCH_TESTS_SIMULATED_GPU_KERNELS_H_

// Our kernels are functors that are called once for each index, in no order:
//
//   struct Scale {
//     static constexpr char kName[] = "rankwatch_Scale";
//     float* values;
//     float factor;
//     RW_KERNEL void operator()(size_t index) const { values[index] *= factor; }
//   };
//
// A .cu file makes each a kernel with RW_DEFINE_KERNEL(Scale), and the cuda_kernels rule turns that
// into a fat binary to load at run time. So nvcc compiles no host code, nothing registers itself
// with CUDA from a static constructor or destructor, and the same arithmetic runs on a CPU.

#ifndef RANKWATCH_DEVICE_CUDA_KERNEL_H_
#define RANKWATCH_DEVICE_CUDA_KERNEL_H_

#include <cstddef>

#ifdef __CUDACC__
#define RW_KERNEL __device__
#define RW_DEFINE_KERNEL(Functor)                                                       \
  extern "C" __global__ void rankwatch_##Functor(const Functor functor, size_t count) { \
    const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;                 \
    if (index < count) functor(index);                                                  \
  }
#else
#define RW_KERNEL
#endif

#endif  // RANKWATCH_DEVICE_CUDA_KERNEL_H_

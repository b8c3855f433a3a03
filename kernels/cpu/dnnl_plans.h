// oneDNN's primitives for one shape each. Making one is slow, and running it only needs pointers.
// Everything here throws dnnl::error.

#ifndef RANKWATCH_KERNELS_CPU_DNNL_PLANS_H_
#define RANKWATCH_KERNELS_CPU_DNNL_PLANS_H_

#include <dnnl.hpp>

#include "kernels/kernels.h"

namespace rankwatch {

class ConvolutionPlan {
 public:
  ConvolutionPlan(const dnnl::engine& engine, const Convolution& shape);

  void Forward(dnnl::stream& stream, Operands<const float> in, float* y);
  void Backward(dnnl::stream& stream, Operands<const float> in, const float* dy,
                Operands<float> gradients);

 private:
  // The weights in the order that one primitive likes them, and the way there or back.
  struct Packed {
    dnnl::memory memory;
    dnnl::reorder reorder;
  };

  dnnl::engine engine_;
  dnnl::memory::desc x_;
  dnnl::memory::desc y_;
  dnnl::memory::desc weights_;
  dnnl::memory::desc bias_;
  dnnl::primitive forward_;
  dnnl::primitive backward_data_;
  dnnl::primitive backward_weights_;
  Packed for_forward_;
  Packed for_backward_;
  Packed gradient_;
};

class PoolingPlan {
 public:
  PoolingPlan(const dnnl::engine& engine, const MaxPooling& shape);

  void Forward(dnnl::stream& stream, const float* x, float* y, uint8_t* memo) const;
  void Backward(dnnl::stream& stream, const uint8_t* memo, const float* dy, float* dx) const;

 private:
  dnnl::engine engine_;
  dnnl::memory::desc x_;
  dnnl::memory::desc y_;
  dnnl::memory::desc memo_;
  dnnl::primitive forward_;
  dnnl::primitive backward_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_KERNELS_CPU_DNNL_PLANS_H_

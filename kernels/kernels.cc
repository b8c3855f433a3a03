#include "kernels/kernels.h"

#include "base/status_macros.h"

namespace rankwatch {

absl::Status Kernels::Forward(const Linear& shape, Operands<const float> in, float* y) {
  RW_RETURN_IF_ERROR(Run(RepeatRow{in.bias, y, static_cast<size_t>(shape.outputs)}, shape.count));
  return Multiply({in.x, false, in.weights, true, y, 1, shape.count, shape.outputs, shape.inputs});
}

absl::Status Kernels::Backward(const Linear& shape, Operands<const float> in, const float* dy,
                               Operands<float> gradients) {
  const auto [count, inputs, outputs] = shape;
  RW_RETURN_IF_ERROR(
      Run(SumColumn{dy, gradients.bias, static_cast<size_t>(count), static_cast<size_t>(outputs)},
          outputs));
  RW_RETURN_IF_ERROR(
      Multiply({dy, true, in.x, false, gradients.weights, 0, outputs, inputs, count}));
  if (gradients.x == nullptr) return absl::OkStatus();
  return Multiply({dy, false, in.weights, false, gradients.x, 0, count, inputs, outputs});
}

}  // namespace rankwatch

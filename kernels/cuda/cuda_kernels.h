#ifndef RANKWATCH_KERNELS_CUDA_CUDA_KERNELS_H_
#define RANKWATCH_KERNELS_CUDA_CUDA_KERNELS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "kernels/kernels.h"

namespace rankwatch {

// `device` is from OpenCudaDevice, and `stream` is one of its own. The object has its own handles
// and its own workspace, which the stream's order keeps from being used twice at once.
absl::StatusOr<std::unique_ptr<Kernels>> NewCudaKernels(Device& device, Stream& stream);

}  // namespace rankwatch

#endif  // RANKWATCH_KERNELS_CUDA_CUDA_KERNELS_H_

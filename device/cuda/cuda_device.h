#ifndef RANKWATCH_DEVICE_CUDA_CUDA_DEVICE_H_
#define RANKWATCH_DEVICE_CUDA_CUDA_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "device/cuda/cuda_context.h"
#include "device/device.h"

namespace rankwatch {

// The number of GPUs that this process may use. An error says why there is none.
absl::StatusOr<int> CountCudaDevices();

// Opens a GPU, and makes it the calling thread's current one.
absl::StatusOr<std::shared_ptr<Device>> OpenCudaDevice(int ordinal, std::shared_ptr<Halt> halt);

// `device` must be from OpenCudaDevice.
const std::shared_ptr<CudaContext>& ContextOf(const Device& device);

inline cudaStream_t NativeStream(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.native_handle());
}

}  // namespace rankwatch

#endif  // RANKWATCH_DEVICE_CUDA_CUDA_DEVICE_H_

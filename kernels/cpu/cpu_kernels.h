#ifndef RANKWATCH_KERNELS_CPU_CPU_KERNELS_H_
#define RANKWATCH_KERNELS_CPU_CPU_KERNELS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "kernels/kernels.h"

namespace rankwatch {

// `stream` is one of the CPU `device`'s. oneDNN uses as many threads as OMP_NUM_THREADS says.
absl::StatusOr<std::unique_ptr<Kernels>> NewCpuKernels(Device& device, Stream& stream);

}  // namespace rankwatch

#endif  // RANKWATCH_KERNELS_CPU_CPU_KERNELS_H_

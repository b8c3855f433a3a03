#ifndef RANKWATCH_DEVICE_CPU_CPU_DEVICE_H_
#define RANKWATCH_DEVICE_CPU_CPU_DEVICE_H_

#include <memory>

#include "device/device.h"

namespace rankwatch {

// The host as a device. Each stream is a thread. Its buffers stay valid after an abort.
std::shared_ptr<Device> OpenCpuDevice(std::shared_ptr<Halt> halt);

}  // namespace rankwatch

#endif  // RANKWATCH_DEVICE_CPU_CPU_DEVICE_H_

#ifndef RANKWATCH_COLLECTIVES_NCCL_NCCL_BACKEND_H_
#define RANKWATCH_COLLECTIVES_NCCL_NCCL_BACKEND_H_

#include <memory>

#include "collectives/backend.h"

namespace rankwatch {

// For ranks on GPUs. `device` must be from OpenCudaDevice.
//
// NCCL can abort only non-blocking communicators, and only while no other thread is inside it. So
// every call is one that returns at once, made under one lock.
std::unique_ptr<Backend> NewNcclBackend(std::shared_ptr<Device> device);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_NCCL_NCCL_BACKEND_H_

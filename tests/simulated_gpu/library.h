// What the simulated cuDNN and cuBLAS share.

#ifndef RANKWATCH_TESTS_SIMULATED_GPU_LIBRARY_H_
#define RANKWATCH_TESTS_SIMULATED_GPU_LIBRARY_H_

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/driver.h"
#include "tests/simulated_gpu/memory.h"

namespace simulated_gpu {

struct LibraryHandle {
  cudaStream_t stream = nullptr;
};

template <typename Object>
bool CreateObject(Object** object, std::string_view kind) {
  Enter(kind);
  AddHandle(*object = new Object(), kind);
  return true;
}

inline bool DestroyObject(const void* object, std::string_view kind) {
  Enter(kind);
  return RemoveHandle(object, kind);
}

// Queues `work`, which gets the host's view of each array of floats. Returns false if it cannot.
inline bool QueueOn(const LibraryHandle& handle, std::vector<std::pair<const void*, size_t>> arrays,
                    std::function<void(const std::vector<float*>&)> work) {
  Stream* stream = ToStream(handle.stream);
  if (Enter("a library call") != cudaSuccess || stream == nullptr) return false;
  stream->Push([arrays = std::move(arrays), work = std::move(work)] {
    std::vector<float*> contents;
    contents.reserve(arrays.size());
    for (const auto& [address, count] : arrays) {
      contents.push_back(reinterpret_cast<float*>(Access(address, count * sizeof(float))));
    }
    if (!IsBroken()) work(contents);
  });
  return true;
}

// As both libraries do, it does not read an output that is scaled by zero.
inline void Blend(float alpha, float value, float beta, float& output) {
  output = alpha * value + (beta == 0 ? 0 : beta * output);
}

}  // namespace simulated_gpu

#endif  // RANKWATCH_TESTS_SIMULATED_GPU_LIBRARY_H_

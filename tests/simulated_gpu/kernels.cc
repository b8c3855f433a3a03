#include "tests/simulated_gpu/kernels.h"

#include <algorithm>

#include "tests/runtime/test_kernels.h"

namespace simulated_gpu {
namespace {

template <typename Functor>
constexpr Kernel OnHost() {
  return {Functor::kName, sizeof(Functor), [](const void* functor, size_t count) {
            // Backwards, since a GPU promises no order.
            for (size_t index = count; index-- > 0;) (*static_cast<const Functor*>(functor))(index);
          }};
}

constexpr Kernel kKernels[] = {OnHost<rankwatch::WriteIndices>()};

}  // namespace

const Kernel* FindKernel(std::string_view name) {
  const Kernel* kernel = std::ranges::find(kKernels, name, &Kernel::name);
  return kernel != std::end(kKernels) ? kernel : nullptr;
}

}  // namespace simulated_gpu

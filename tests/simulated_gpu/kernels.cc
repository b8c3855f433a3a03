#include "tests/simulated_gpu/kernels.h"

#include <algorithm>

#include "kernels/functors.h"
#include "tests/runtime/test_kernels.h"

namespace simulated_gpu {
namespace {

template <typename Functor>
void ClearPadding([[maybe_unused]] void* functor) {
#ifndef __clang__  // Which only lints this.
  __builtin_clear_padding(static_cast<Functor*>(functor));
#endif
}

template <typename Functor>
constexpr Kernel OnHost(std::string_view name) {
  return {name, sizeof(Functor), ClearPadding<Functor>, [](const void* functor, size_t count) {
            // Backwards, since a GPU promises no order.
            for (size_t index = count; index-- > 0;) {
              rankwatch::RunThread(*static_cast<const Functor*>(functor), index);
            }
          }};
}

#define RW_ON_HOST(Functor) OnHost<rankwatch::Functor>("rankwatch_" #Functor),
constexpr Kernel kKernels[] = {RW_ON_HOST(WriteIndices) RW_FOR_EACH_FUNCTOR(RW_ON_HOST)};
#undef RW_ON_HOST

}  // namespace

const Kernel* FindKernel(std::string_view name) {
  const Kernel* kernel = std::ranges::find(kKernels, name, &Kernel::name);
  return kernel != std::end(kKernels) ? kernel : nullptr;
}

}  // namespace simulated_gpu

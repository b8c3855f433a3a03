#include "kernels/cpu/loops.h"

namespace rankwatch {
namespace {

// By value, so that the compiler knows that no store changes the functor.
template <typename Functor>
[[gnu::always_inline]] inline void Loop(const Functor functor, size_t count) {
  if constexpr (HasWidth<Functor>) {
    for (size_t row = 0; row < count; ++row) {
#pragma GCC ivdep
      for (size_t column = 0; column < functor.width; ++column) functor(row, column);
    }
  } else {
#pragma GCC ivdep
    for (size_t index = 0; index < count; ++index) functor(index);
  }
}

[[gnu::always_inline]] inline void Dispatch(const AnyFunctor& functor, size_t count) {
#define RW_TRY(Functor) \
  if (const auto* held = std::get_if<Functor>(&functor)) return Loop(*held, count);
  RW_FOR_EACH_FUNCTOR(RW_TRY)
#undef RW_TRY
}

[[gnu::target("avx512f,avx512vl")]] void RunAvx512(const AnyFunctor& functor, size_t count) {
  Dispatch(functor, count);
}
[[gnu::target("avx2")]] void RunAvx2(const AnyFunctor& functor, size_t count) {
  Dispatch(functor, count);
}

}  // namespace

void RunLoops(const AnyFunctor& functor, size_t count) {
  if (__builtin_cpu_supports("x86-64-v4")) return RunAvx512(functor, count);
  if (__builtin_cpu_supports("avx2")) return RunAvx2(functor, count);
  Dispatch(functor, count);
}

}  // namespace rankwatch

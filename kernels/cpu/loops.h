#ifndef RANKWATCH_KERNELS_CPU_LOOPS_H_
#define RANKWATCH_KERNELS_CPU_LOOPS_H_

#include <cstddef>

#include "kernels/kernels.h"

namespace rankwatch {

// Runs the functor on this thread, with the widest vectors that the processor has.
void RunLoops(const AnyFunctor& functor, size_t count);

}  // namespace rankwatch

#endif  // RANKWATCH_KERNELS_CPU_LOOPS_H_

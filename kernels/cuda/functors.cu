#include "kernels/functors.h"

namespace rankwatch {

RW_FOR_EACH_FUNCTOR(RW_DEFINE_KERNEL)

}  // namespace rankwatch

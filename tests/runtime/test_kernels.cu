#include "tests/runtime/test_kernels.h"

namespace rankwatch {

RW_DEFINE_KERNEL(WriteIndices)

}  // namespace rankwatch

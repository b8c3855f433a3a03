// What the collectives should compute, one element at a time and with no regard for speed. Tests
// and rankwatch-perf check results against it.

#ifndef RANKWATCH_COLLECTIVES_REFERENCE_H_
#define RANKWATCH_COLLECTIVES_REFERENCE_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "progress/call.h"

namespace rankwatch {

// The bytes of an element with this value, rounded to the nearest even.
std::string EncodeElement(DataType type, double value);

// Combines arrays of equal size from the first to the last.
std::string ReferenceReduce(const std::vector<std::string>& inputs, DataType type,
                            Reduction reduction);

// The number of elements that differ, in arrays of equal size that were computed from ExactInput.
size_t CountWrong(std::string_view actual, std::string_view expected, DataType type,
                  Reduction reduction);

// `count` small whole numbers that depend on the rank, the position and `seed`. Averages aside,
// their reduction over any number of `ranks` is exact in any order.
std::string ExactInput(DataType type, Reduction reduction, size_t count, int rank, int ranks,
                       unsigned seed);

}  // namespace rankwatch

#endif  // RANKWATCH_COLLECTIVES_REFERENCE_H_

// What a fuzzer defines. See fuzz_test in tools/rules.bzl for how it is run.

#ifndef RANKWATCH_TESTS_FUZZ_FUZZ_H_
#define RANKWATCH_TESTS_FUZZ_FUZZ_H_

#include <string_view>

namespace rankwatch {

// Hands `input` to a parser, and CHECKs what must hold of the result. It is called many times in
// one process, and may keep files in $TEST_TMPDIR.
void Fuzz(std::string_view input);

}  // namespace rankwatch

#endif  // RANKWATCH_TESTS_FUZZ_FUZZ_H_

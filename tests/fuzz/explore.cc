// Runs a fuzzer under libFuzzer, starting from the files that are named. Flags are libFuzzer's.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/fuzz/fuzz.h"

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter)

// Given files, libFuzzer would run each once and stop.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  static auto& words = *new std::vector<std::string>{**argv, "-max_total_time=60", "-timeout=10"};
  static auto& pointers = *new std::vector<char*>;
  if (const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR")) {
    words.push_back(absl::StrCat("-artifact_prefix=", outputs, "/"));
  }
  std::vector<std::string> seeds;
  for (const char* word : std::span(*argv + 1, *argc - 1)) {
    (word[0] == '-' ? words : seeds).emplace_back(word);
  }
  words.push_back("-seed_inputs=" + absl::StrJoin(seeds, ","));
  for (std::string& word : words) pointers.push_back(word.data());
  *argc = static_cast<int>(pointers.size());
  *argv = pointers.data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rankwatch::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)

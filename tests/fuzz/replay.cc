// Runs a fuzzer as an ordinary test: on each file that is named, and on seeded mutations of them.

#include <cstddef>
#include <cstdio>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "base/files.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {
namespace {

constexpr size_t kMutations = 500;
constexpr size_t kLargestSeed = 1 << 20;

// From a buffer of the exact size, so that ASan sees a read past the end.
void FuzzCopy(std::string_view input) {
  const std::vector<char> copy(input.begin(), input.end());
  Fuzz({copy.data(), copy.size()});
}

void Mutate(std::string& input, std::mt19937& random) {
  const size_t at = random() % (input.size() + 1);
  const size_t length = 1 + random() % 16;
  switch (random() % 5) {
    case 0:
      input.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 1:
      input.replace(at, length, length, '\xff');
      break;
    case 2:
      input.insert(random() % (input.size() + 1), input.substr(at, length));
      break;
    case 3:
      input.erase(at, length);
      break;
    default:
      input.resize(at);
  }
}

void Replay(std::span<char*> seeds) {
  CHECK(!seeds.empty()) << "a fuzzer needs seeds";
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (const char* path : seeds) {
    std::fprintf(stderr, "%s\n", path);
    const auto seed = ReadFile(path, kLargestSeed);
    CHECK_OK(seed);
    FuzzCopy(*seed);
    for (size_t i = 0; i <= kMutations / seeds.size(); ++i) {
      std::string input = *seed;
      for (size_t changes = 1 + random() % 3; changes > 0; --changes) Mutate(input, random);
      FuzzCopy(input);
    }
  }
}

}  // namespace
}  // namespace rankwatch

int main(int argc, char** argv) { rankwatch::Replay({argv + 1, argv + argc}); }

// Rank 1 of this statically linked program crashes once the file "go" exists.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int* volatile table = nullptr;

[[gnu::noinline]] int LookUpStatically() { return *table; }

[[gnu::noinline]] void WaitStatically(bool forever) {
  std::puts("waiting");
  std::fflush(stdout);
  while (forever || access("go", F_OK) != 0) usleep(1000);
}

}  // namespace

int main() {
  const char* rank = std::getenv("RANK");
  WaitStatically(rank == nullptr || std::strcmp(rank, "1") != 0);
  return LookUpStatically() + 1;
}

// The plain ways to crash.

#undef NDEBUG

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <thread>

#include "tests/faults/fault.h"

namespace faults {

FAULT(NullRead) { ReadNull(); }

FAULT(NullWrite) { null_pointer[4] = 1; }

FAULT(WriteToConstant) {
  static const char kConstant[] = "constant";
  char* volatile target = const_cast<char*>(kConstant);
  *target = 'x';
}

FAULT(Abort) { std::abort(); }

FAULT(DivideByZero) { sink = static_cast<int>(argument.size() + 7) / sink; }

FAULT(IllegalInstruction) { __builtin_trap(); }

FAULT(FailAssert) { assert(sink == 42 && "the batch is empty"); }

FAULT(Throw) { throw std::runtime_error("shard 7 is missing"); }

[[gnu::always_inline]] inline void InlinedLookUp() { sink = *null_pointer; /* inlined read */ }

FAULT(Inlined) { InlinedLookUp(); /* inlined call */ }

class SparseAdaGrad {
 public:
  [[gnu::noinline]] static void Update() {
    ForEachRow([](int row) {
      sink = null_pointer[row]; /* lambda read */
    });
  }

 private:
  [[gnu::noipa]] static void ForEachRow(const std::function<void(int)>& visit) { visit(0); }
};

FAULT(Lambda) { SparseAdaGrad::Update(); }

FAULT(SideThread) {
  std::barrier named(2);
  const std::jthread idle([&] {
    pthread_setname_np(pthread_self(), "prefetcher");
    named.arrive_and_wait();
    sleep(300);
  });
  std::thread([&] {
    pthread_setname_np(pthread_self(), "loader-1");
    named.arrive_and_wait();
    ReadNull();
  }).join();
}

FAULT(TwoThreads) {
  std::barrier together(2);
  const auto crash = [&] {
    together.arrive_and_wait();
    ReadNull();
  };
  const std::jthread first(crash);
  const std::jthread second(crash);
}

// The main thread exits as soon as the other has faulted, which it could not without rankwatch.
FAULT(ExitDuringCrash) {
  static volatile pid_t crashing = 0;
  std::thread([] {
    crashing = static_cast<pid_t>(syscall(SYS_gettid));
    ReadNull();
  }).detach();
  while (crashing == 0) usleep(100);
  // Once it sleeps, it is waiting for the agent.
  const std::string path = "/proc/self/task/" + std::to_string(crashing) + "/stat";
  for (char state = 'R'; state == 'R';) {
    FILE* stat = std::fopen(path.c_str(), "re");
    if (std::fscanf(stat, "%*d %*s %c", &state) != 1) state = 'R';
    std::fclose(stat);
  }
  std::exit(0);
}

[[gnu::noinline]] void Pong(int depth);
[[gnu::noinline]] void Ping(int depth) {
  if (sink == 0) Pong(depth + 1);
}
void Pong(int depth) {
  if (sink == 0) Ping(depth + 1);
}

FAULT(Recurse) { Ping(0); }

FAULT(RecurseOnThread) { std::thread(Ping, 0).join(); }

FAULT(CallNull) {
  void (*volatile function)() = nullptr;
  function();
}

[[gnu::noipa, gnu::no_stack_protector]] void Overrun(int byte) {
  char buffer[16];
  volatile char* end = buffer;
  asm("" : "+r"(end));
  // Up to and including the return address.
  const char* limit = static_cast<char*>(__builtin_frame_address(0)) + 16;
  while (end < limit) *end++ = static_cast<char>(byte);
}

[[gnu::noinline]] void ParseRecord(int byte) { Overrun(byte); }

FAULT(SmashStack) { ParseRecord(std::stoi(argument)); }

// With a second thread alive, malloc holds its lock when it meets the broken list.
FAULT(CorruptHeap) {
  std::thread(sleep, 300).detach();
  void* volatile freed = std::malloc(50000);
  void* volatile fence = std::malloc(50000);
  std::free(freed);
  static_cast<void* volatile*>(freed)[1] = nullptr;
  fence = std::malloc(60000);
  std::free(fence);
}

FAULT(DoubleFree) {
  void* volatile block = std::malloc(64);
  std::free(block);
  std::free(block);
}

constexpr size_t kMappingBytes = size_t{4} << 20;

[[gnu::noinline]] void FillMapping(const std::string& path, bool truncate) {
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (ftruncate(fd, kMappingBytes) != 0) return;
  void* memory = mmap(nullptr, kMappingBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (truncate && ftruncate(fd, 4096) != 0) return;
  std::memset(memory, 1, kMappingBytes);
}

FAULT(TruncatedMapping) { FillMapping(argument, true); }

FAULT(FullFileSystem) { FillMapping(argument, false); }

FAULT(InLibrary) {
  void* library = dlopen(argument.c_str(), RTLD_NOW);
  reinterpret_cast<void (*)()>(dlsym(library, "RunKernel"))();
}

FAULT(InReplacedLibrary) {
  void* library = dlopen(argument.c_str(), RTLD_NOW);
  std::rename((argument + ".new").c_str(), argument.c_str());
  reinterpret_cast<void (*)()>(dlsym(library, "RunKernel"))();
}

// push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
FAULT(ThroughGeneratedCode) {
  constexpr unsigned char kCode[] = {0x55, 0x48, 0x89, 0xE5, 0x90, 0x90,
                                     0x90, 0xFF, 0xD7, 0x5D, 0xC3};
  void* page =
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(page, kCode, sizeof(kCode));
  reinterpret_cast<void (*)(void (*)())>(page)(ReadNull);
}

FAULT(Undumpable) {
  prctl(PR_SET_DUMPABLE, 0);
  ReadNull();
}

FAULT(OutOfDescriptors) {
  const rlimit few = {32, 32};
  setrlimit(RLIMIT_NOFILE, &few);
  while (dup(STDERR_FILENO) >= 0) {
  }
  ReadNull();
}

FAULT(InForkedChild) {
  if (fork() == 0) ReadNull();
  int status = 0;
  wait(&status);
  std::printf("the child died of signal %d\n", WTERMSIG(status));
}

FAULT(SignalBlocked) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  ReadNull();
}

}  // namespace faults

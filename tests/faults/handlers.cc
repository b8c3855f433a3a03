// Crashes in programs that have signal handlers of their own, and faults that are no crashes.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "absl/debugging/failure_signal_handler.h"
#include "tests/faults/fault.h"

namespace faults {
namespace {

void Announce() {
  constexpr char kText[] = "own handler ran\n";
  (void)!write(STDERR_FILENO, kText, sizeof(kText) - 1);
}

void Handle(int signal, void (*handler)(int), int flags = 0) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigaction(signal, &action, nullptr);
}

void ResetAndKill(int signal) {
  Announce();
  std::signal(signal, SIG_DFL);
  kill(getpid(), signal);
}

// Runs before the constructor of any library, the shim's included.
void InstallEarly(int argc, char** argv, char**) {
  if (argc > 1 && std::strcmp(argv[1], "HandlerBeforeOurs") == 0) Handle(SIGSEGV, ResetAndKill);
}
[[gnu::used, gnu::section(".preinit_array")]] void (*const kInstallEarly)(int, char**,
                                                                          char**) = InstallEarly;

}  // namespace

FAULT(HandlerBeforeOurs) { ReadNull(); }

FAULT(AbseilHandler) {
  absl::InstallFailureSignalHandler({});
  ReadNull();
}

// The signal that the handler sends lands on the main thread, which is innocent.
FAULT(HandlerKillsProcess) {
  Handle(SIGSEGV, ResetAndKill);
  std::thread(ReadNull).join();
}

FAULT(OneShotHandler) {
  Handle(SIGSEGV, [](int) { Announce(); }, static_cast<int>(SA_RESETHAND));
  ReadNull();
}

FAULT(HandlerExits) {
  Handle(SIGSEGV, [](int) {
    Announce();
    _exit(7);
  });
  ReadNull();
}

FAULT(HandlerCrashes) {
  Handle(SIGSEGV, [](int) {
    Announce();
    *null_pointer = 1;
  });
  ReadNull();
}

FAULT(HandlerAborts) {
  Handle(SIGSEGV, [](int) {
    Announce();
    std::abort();
  });
  ReadNull();
}

FAULT(AbortHandlerReturns) {
  Handle(SIGABRT, [](int) { Announce(); });
  std::abort();
}

FAULT(RecoverByUnprotecting) {
  static void* const page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Handle(SIGSEGV, [](int) {
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    sink = sink + 1;
  });
  for (int i = 0; i < 10000; ++i) {
    mprotect(page, 4096, PROT_NONE);
    *static_cast<volatile char*>(page) = 1;
  }
  std::printf("recovered %d times\n", sink);
}

FAULT(RecoverByJumping) {
  static sigjmp_buf recovery;
  Handle(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
  if (sigsetjmp(recovery, 1) == 0) ReadNull();
  std::exit(std::stoi(argument));
}

// The classic probe for an instruction, which leaves the signal blocked.
void ProbeWithLongjmp() {
  static std::jmp_buf recovery;
  Handle(SIGILL, [](int) { std::longjmp(recovery, 1); });
  if (setjmp(recovery) == 0) __builtin_trap();
}

FAULT(ProbeThenExit) {
  ProbeWithLongjmp();
  std::exit(std::stoi(argument));
}

FAULT(ProbeThenCrashUnseen) {
  ProbeWithLongjmp();
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  ReadNull();
}

FAULT(HandleRaisedAbort) {
  Handle(SIGABRT, [](int) { Announce(); });
  raise(SIGABRT);
}

// Finds the smallest alternate stack that its handler fits on. The size is printed.
FAULT(SmallestAlternateStack) {
  for (size_t size = 2048;; size += 64) {
    if (fork() == 0) {
      char* memory =
          static_cast<char*>(mmap(nullptr, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      mprotect(memory + 65536, size, PROT_READ | PROT_WRITE);
      const stack_t stack = {.ss_sp = memory + 65536, .ss_size = size};
      if (sigaltstack(&stack, nullptr) != 0) _exit(1);
      Handle(SIGSEGV, [](int) {}, SA_ONSTACK);
      raise(SIGSEGV);
      _exit(0);
    }
    if (int status = 0; wait(&status) > 0 && status == 0) {
      std::printf("%zu\n", size);
      return;
    }
  }
}

FAULT(StuckInHandler) {
  Handle(
      SIGSEGV,
      [](int) {
        while (true) pause();
      },
      0);
  ReadNull();
}

struct Stuck {
  [[gnu::noinline]] ~Stuck() {
    while (true) pause();
  }
};

FAULT(StuckInDestructor) { static const Stuck stuck; }

// Prints all that a program can learn about its dispositions, to compare with and without the shim.
FAULT(ShowDispositions) {
  static constexpr void (*kHandler)(int) = [](int) {};
  const auto name = [](void (*handler)(int)) {
    return handler == SIG_DFL    ? "default"
           : handler == SIG_IGN  ? "ignore"
           : handler == kHandler ? "own"
                                 : "foreign";
  };
  for (const int signal : {SIGSEGV, SIGABRT, SIGTERM, SIGUSR1}) {
    const auto show = [&] {
      struct sigaction action = {};
      sigaction(signal, nullptr, &action);
      const bool is_own = action.sa_handler == kHandler;
      std::printf("%d %s %x\n", signal, name(action.sa_handler), is_own ? action.sa_flags : 0);
    };
    show();
    Handle(signal, kHandler, static_cast<int>(SA_RESETHAND | SA_NODEFER));
    show();
    raise(signal);
    show();
    for (void (*handler)(int) : {kHandler, SIG_IGN, SIG_DFL}) {
      std::printf("was %s\n", name(std::signal(signal, handler)));
      show();
    }
  }
}

}  // namespace faults

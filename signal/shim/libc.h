// The shim's ways into the C library.

#ifndef RANKWATCH_SIGNAL_SHIM_LIBC_H_
#define RANKWATCH_SIGNAL_SHIM_LIBC_H_

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

// Marks a function that replaces the C library's.
#define RANKWATCH_INTERPOSE extern "C" __attribute__((visibility("default")))

namespace rankwatch::shim {

// The definition that one of our replacements hides. It is looked up on first use, since other
// libraries' constructors may call us before ours has run. That lookup is not async-signal-safe.
template <typename Function>
class Hidden {
 public:
  explicit constexpr Hidden(const char* name) : name_(name) {}

  Function* Get() {
    if (function_ == nullptr) function_ = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return function_;
  }

 private:
  const char* const name_;
  std::atomic<Function*> function_ = nullptr;
};

inline pid_t ThreadId() { return static_cast<pid_t>(syscall(SYS_gettid)); }

inline int64_t NowMs() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

}  // namespace rankwatch::shim

#endif  // RANKWATCH_SIGNAL_SHIM_LIBC_H_

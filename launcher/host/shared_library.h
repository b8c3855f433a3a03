#ifndef RANKWATCH_LAUNCHER_HOST_SHARED_LIBRARY_H_
#define RANKWATCH_LAUNCHER_HOST_SHARED_LIBRARY_H_

#include <dlfcn.h>

#include <optional>
#include <string>

namespace rankwatch {

// A library that may be absent. It is never unloaded, so this is for disposable processes.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_LAZY)) {}

  // Nullopt if the library or the function is missing. The arguments must have the exact types.
  template <typename Result, typename... Arguments>
  std::optional<Result> Call(const char* name, Arguments... arguments) const {
    void* function = handle_ == nullptr ? nullptr : dlsym(handle_, name);
    if (function == nullptr) return std::nullopt;
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  // For the many functions that return 0 on success.
  template <typename... Arguments>
  bool Succeeds(const char* name, Arguments... arguments) const {
    return Call<int>(name, arguments...) == 0;
  }

 private:
  void* const handle_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_HOST_SHARED_LIBRARY_H_

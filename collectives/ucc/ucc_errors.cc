#include "collectives/ucc/ucc_errors.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

// UCC exports this, but installs no header for it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void ucc_log_push_handler(int (*handler)(const char* file, unsigned line,
                                                    const char* function, int level,
                                                    const void* component, const char* format,
                                                    va_list arguments));

namespace rankwatch {
namespace {

constexpr int kErrorLevel = 1;
constexpr int kCallNextHandler = 1;

struct LoggedError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

thread_local bool stops_at_error = false;

int OnLog(const char*, unsigned, const char*, int level, const void*, const char* format,
          va_list arguments) {
  if (level != kErrorLevel || !stops_at_error) return kCallNextHandler;
  char message[256];
  std::vsnprintf(message, sizeof(message), format, arguments);
  // Nothing that a handler returns can stop UCC. Its frames are C, and have nothing to clean up.
  throw LoggedError(message);
}

}  // namespace

absl::Status WatchUccLog() {
  for (const char* name : {"UCC_LOG_LEVEL", "UCC_TL_UCP_LOG_LEVEL"}) {
    if (absl::EqualsIgnoreCase(absl::NullSafeStringView(std::getenv(name)), "fatal")) {
      return absl::FailedPreconditionError(absl::StrCat(
          name, "=fatal would hide errors that UCC only logs; set it to error, or unset it"));
    }
  }
  ucc_log_push_handler(OnLog);
  return absl::OkStatus();
}

absl::Status StopAtUccError(absl::FunctionRef<void()> work) {
  stops_at_error = true;
  const absl::Cleanup disarm = [] { stops_at_error = false; };
  try {
    work();
  } catch (const LoggedError& error) {
    return absl::UnavailableError(error.what());
  }
  return absl::OkStatus();
}

}  // namespace rankwatch

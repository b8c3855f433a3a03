#include "launcher/installation.h"

#include <unistd.h>

#include <climits>

namespace rankwatch {
namespace {

// The running program is PREFIX/bin/NAME or PREFIX/libexec/NAME.
std::string FindPrefix() {
  char buffer[PATH_MAX];
  const ssize_t size = readlink("/proc/self/exe", buffer, sizeof(buffer));
  std::string path(buffer, size < 0 ? 0 : size);
  for (int level = 0; level < 2; ++level) path = path.substr(0, path.rfind('/'));
  return path;
}

std::string InPrefix(const char* relative_path) {
  static const auto& prefix = *new std::string(FindPrefix());
  return prefix + relative_path;
}

}  // namespace

std::string Prefix() { return InPrefix(""); }
std::string GuardianPath() { return InPrefix("/bin/rankwatch"); }

// Neither name contains "rankwatch": `pkill -9 rankwatch` must leave the agent alive to clean up.
std::string AgentPath() { return InPrefix("/libexec/rw-agent"); }
std::string HelperPath() { return InPrefix("/libexec/rw-helper"); }

std::string CommandPath() { return InPrefix("/libexec/rw-command"); }
std::string LibraryFolder() { return InPrefix("/lib/rankwatch"); }
std::string ShareFolder() { return InPrefix("/share"); }
std::string ShimPath() { return LibraryFolder() + "/librankwatch_shim.so"; }

}  // namespace rankwatch

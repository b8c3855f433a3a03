#include "launcher/host/host_state.h"

#include <sys/utsname.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/procfs.h"
#include "base/text.h"

namespace rankwatch {

proto::Host DescribeHost(const std::string& name) {
  proto::Host host;
  utsname system = {};
  uname(&system);
  host.set_name(name);
  host.set_kernel(
      ToValidUtf8(absl::StrCat(system.sysname, " ", system.release, " ", system.machine)));
  const std::string memory = ReadFile("/proc/meminfo", 1 << 20).value_or("");
  host.set_memory_total(ProcField(memory, "MemTotal").value_or(0) << 10);
  host.set_memory_available(ProcField(memory, "MemAvailable").value_or(0) << 10);
  return host;
}

}  // namespace rankwatch

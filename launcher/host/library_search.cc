#include "launcher/host/library_search.h"

#include <unistd.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "re2/re2.h"

namespace rankwatch {

bool CanLoadLibrary(const std::string& name, const Environment& environment) {
  for (const std::string_view folder :
       absl::StrSplit(ValueOf(environment, "LD_LIBRARY_PATH"), ':', absl::SkipEmpty())) {
    if (access(absl::StrCat(folder, "/", name).c_str(), R_OK) == 0) return true;
  }
  return absl::StrContains(ReadFile("/etc/ld.so.cache", 16 << 20).value_or(""), "/" + name + '\0');
}

std::string FindNcclProfilerSetting(const Environment& environment) {
  constexpr char kVariable[] = "NCCL_PROFILER_PLUGIN";
  constexpr char kDefaultPlugin[] = "libnccl-profiler.so";
  if (!ValueOf(environment, kVariable).empty()) return kVariable;
  std::string own = ValueOf(environment, "NCCL_CONF_FILE");
  if (own.empty()) own = ValueOf(environment, "HOME") + "/.nccl.conf";
  for (const std::string& file : {own, std::string("/etc/nccl.conf")}) {
    if (RE2::PartialMatch(ReadFile(file, 1 << 20).value_or(""),
                          absl::StrCat("(?m)^", kVariable, "=.")))
      return file;
  }
  return CanLoadLibrary(kDefaultPlugin, environment) ? kDefaultPlugin : "";
}

}  // namespace rankwatch

#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "launcher/cluster/node_list.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {

void Fuzz(std::string_view input) {
  const auto names = ExpandNodeList(input);
  if (!names.ok()) return;
  CHECK_LE(names->size(), size_t{kMaxNodes});
  for (const std::string& name : *names) CHECK(!name.empty() && name.size() <= 255);
  // Nothing is left to expand.
  CHECK(ExpandNodeList(absl::StrJoin(*names, ",")) == names);
}

}  // namespace rankwatch

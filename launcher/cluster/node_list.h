#ifndef RANKWATCH_LAUNCHER_CLUSTER_NODE_LIST_H_
#define RANKWATCH_LAUNCHER_CLUSTER_NODE_LIST_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch {

// The most nodes that a job can have.
inline constexpr int kMaxNodes = 65536;

// Expands a list as Slurm compresses it: "gpu[08-10,12],login" or "rack[1-2]-n[1-4]". The order is
// kept, and the last brackets of a name vary fastest. A list of more than kMaxNodes names, or with
// one of more than 255 bytes, is refused before it takes the memory.
absl::StatusOr<std::vector<std::string>> ExpandNodeList(std::string_view list);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_NODE_LIST_H_

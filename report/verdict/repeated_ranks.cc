#include "report/verdict/repeated_ranks.h"

#include <set>

namespace rankwatch {

void DropRepeatedRanks(proto::Report& report) {
  std::set<int> seen;
  for (proto::Node& node : *report.mutable_nodes()) {
    auto& ranks = *node.mutable_ranks();
    for (auto rank = ranks.begin(); rank != ranks.end();)
      rank = seen.insert(rank->rank()).second ? rank + 1 : ranks.erase(rank);
  }
}

}  // namespace rankwatch

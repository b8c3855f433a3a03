// `fetch_ids TIMEOUT_MS NAME[:MEMBER,...]...` fetches each id in turn, and prints a line for each:
// "ATTEMPT RANK NAME HEX", or "ATTEMPT RANK NAME error: STATUS".

#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "runtime/launcher_link.h"
#include "tests/broker/make_id.h"

int main(int argc, char** argv) {
  absl::StatusOr<rankwatch::LauncherLink> link = rankwatch::LauncherLink::FromEnvironment();
  if (!link.ok()) {
    std::cerr << link.status() << '\n';
    return 1;
  }
  for (int i = 2; i < argc; ++i) {
    const std::pair<std::string, std::string> request = absl::StrSplit(argv[i], ':');
    rankwatch::ExchangeOptions options = {.timeout = std::chrono::milliseconds(std::stoi(argv[1]))};
    for (const std::string_view member : absl::StrSplit(request.second, ',', absl::SkipEmpty())) {
      options.members.push_back(std::stoi(std::string(member)));
    }
    const absl::StatusOr<std::string> id = link->ExchangeId(request.first, MakeId, options);
    std::cout << link->attempt() << ' ' << link->rank() << ' ' << request.first << ' '
              << (id.ok() ? absl::BytesToHexString(*id) : "error: " + id.status().ToString())
              << '\n'
              << std::flush;
  }
}

#ifndef RANKWATCH_LAUNCHER_CLUSTER_HOST_PORT_H_
#define RANKWATCH_LAUNCHER_CLUSTER_HOST_PORT_H_

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace rankwatch {

// "host:29500", or "[::1]:29500".
inline std::string JoinHostPort(std::string_view host, int port) {
  const bool is_ipv6 = host.find(':') != std::string_view::npos;
  return is_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_HOST_PORT_H_

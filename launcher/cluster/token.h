// The secret that the launchers of a job share.

#ifndef RANKWATCH_LAUNCHER_CLUSTER_TOKEN_H_
#define RANKWATCH_LAUNCHER_CLUSTER_TOKEN_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/spawn.h"

namespace rankwatch {

inline constexpr char kTokenVariable[] = "RANKWATCH_TOKEN";

struct Token {
  std::string value;
  // Where it came from, and what to do if another node's differs.
  std::string hint;
  // Set if other users can read its file.
  std::optional<std::string> warning;
};

// Reads `file` if there is one, else RANKWATCH_TOKEN, else ~/.rankwatch-token. That last file is
// made if it is missing; nodes that race to make it on a shared disk all get the winner's token.
// Trailing white space and a byte order mark are not part of a token, and at least 16 characters
// must remain. Every error is InvalidArgument, and none shows the token.
absl::StatusOr<Token> FindToken(const std::optional<std::string>& file,
                                const Environment& environment);

}  // namespace rankwatch

#endif  // RANKWATCH_LAUNCHER_CLUSTER_TOKEN_H_

#include "launcher/cluster/token.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace rankwatch {
namespace {

constexpr size_t kMinCharacters = 16;
constexpr size_t kMaxFileBytes = 4096;
constexpr char kSetTheVariable[] =
    "set RANKWATCH_TOKEN to the same 16 or more characters on every node";

absl::StatusOr<std::string> CheckedToken(std::string_view text, std::string_view source) {
  text = absl::StripTrailingAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  const size_t length = CountCharacters(text);
  if (length >= kMinCharacters) return std::string(text);
  return absl::InvalidArgumentError(absl::StrCat("the token in ", source, " has ", length,
                                                 " characters, and needs at least ", kMinCharacters,
                                                 "; `openssl rand -hex 32` makes a good one"));
}

absl::StatusOr<Token> ReadTokenFile(const std::string& path, std::string_view remedy) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxFileBytes);
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no token: ", text.status().message(), "; ", remedy));
  }
  Token token = {.hint = absl::StrCat("this node's token is from ", path, "; ", remedy)};
  RW_ASSIGN_OR_RETURN(token.value, CheckedToken(*text, path));
  // No error, since this is how Kubernetes mounts a Secret unless told otherwise.
  if (struct stat info = {}; stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
                             (info.st_mode & (S_IRGRP | S_IROTH)) != 0) {
    token.warning = absl::StrCat("other users can read the token in ", path,
                                 ", and so join or stop this job; run chmod 600 on it");
  }
  return token;
}

// The file appears whole or not at all. Unlike rename, link never replaces a token that another
// node has begun to use.
absl::Status MakeTokenFile(const std::string& path) {
  const std::string draft = absl::StrCat(path, ".", RandomHex(16));
  const UniqueFd fd(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const bool linked = fd.valid() && WriteAll(fd.get(), RandomHex(64) + "\n").ok() &&
                      fsync(fd.get()) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const int error = errno;
  unlink(draft.c_str());
  // On NFS, EEXIST may also answer the retransmission of a link that did succeed.
  if (linked || error == EEXIST) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("cannot create the token file ", path, ": ",
                                                 std::strerror(error), "; ", kSetTheVariable));
}

}  // namespace

absl::StatusOr<Token> FindToken(const std::optional<std::string>& file,
                                const Environment& environment) {
  if (file) return ReadTokenFile(*file, "give every node a --token-file with the same contents");
  if (const std::string text = ValueOf(environment, kTokenVariable); !text.empty()) {
    RW_ASSIGN_OR_RETURN(std::string value, CheckedToken(text, kTokenVariable));
    return Token{.value = std::move(value),
                 .hint = "this node's token is from RANKWATCH_TOKEN; every node needs the same"};
  }
  const std::string home = ValueOf(environment, "HOME");
  if (home.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a job of several nodes needs a token, and there is no $HOME to keep one in; ",
                     kSetTheVariable));
  }
  const std::string path = home + "/.rankwatch-token";
  if (access(path.c_str(), F_OK) != 0) RW_RETURN_IF_ERROR(MakeTokenFile(path));
  return ReadTokenFile(path,
                       absl::StrCat("unless the nodes share home folders, ", kSetTheVariable));
}

}  // namespace rankwatch

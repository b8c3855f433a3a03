#include "report/redactor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "re2/re2.h"

namespace rankwatch {
namespace {

// Replacing every occurrence of a shorter value would wreck ordinary text.
constexpr size_t kShortestSecret = 6;

const RE2& UrlPassword() {
  static const LazyRE2 kPattern = {R"((://[^/\s:@]*:)([^/\s@]+)@)"};
  return *kPattern;
}

// The last word decides, so that --max-tokens, --tokenizer and --token-file are left alone.
#define RW_SECRET_NAME \
  R"((?i:[\w.-]*(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|secret|private|auth|license)[_-]?key|[_-]key)))"

}  // namespace

bool IsSecretName(std::string_view name) {
  static const LazyRE2 kName = {RW_SECRET_NAME};
  return RE2::FullMatch(name, *kName);
}

std::string RedactRanges(std::string_view text, std::vector<TextRange> ranges) {
  std::ranges::sort(ranges, {}, &TextRange::begin);
  std::string result;
  size_t done = 0;
  for (const auto [begin, end] : ranges) {
    if (begin > done || done == 0)
      absl::StrAppend(&result, text.substr(done, begin - done), kRedacted);
    done = std::max(done, end);
  }
  return result.append(text.substr(done));
}

Redactor::Redactor(const std::map<std::string, std::string>& environment,
                   const std::vector<std::string>& command)
    : command_(command) {
  // Line by line, as output is: a private key has many.
  const auto remember = [this](std::string_view value) {
    for (std::string_view line : absl::StrSplit(value, '\n')) {
      line = absl::StripAsciiWhitespace(line);
      if (line.size() >= kShortestSecret) secrets_.push_back(ToValidUtf8(line));
    }
  };
  for (const auto& [name, value] : environment) {
    if (IsSecretName(name)) remember(value);
    if (std::string_view password; absl::StrContains(value, '@') &&
                                   RE2::PartialMatch(value, UrlPassword(), nullptr, &password)) {
      remember(password);
    }
  }
  for (size_t i = 1; i < command.size(); ++i) {
    const size_t equals = command[i].find('=');
    if (command[i - 1].starts_with('-') && IsSecretName(command[i - 1]) &&
        !command[i].starts_with("--")) {
      remember(command[i]);
      command_[i] = kRedacted;
    } else if (equals != std::string::npos && IsSecretName(command[i].substr(0, equals))) {
      remember(command[i].substr(equals + 1));
      command_[i].replace(equals + 1, std::string::npos, kRedacted);
    }
  }
}

std::string Redactor::Redact(std::string_view text) const {
  static const LazyRE2 kAssignment = {
      "(" RW_SECRET_NAME R"((?:=['"]?| += +['"]|['"]: *['"])|(?i:bearer) +)[^\s'",\[]{6,})"};
  static const LazyRE2 kKnownToken = {
      R"(\b(?:(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abpr]-)[\w-]{20,}|A[KS]IA[A-Z0-9]{16}\b))"};

  std::vector<TextRange> found;
  for (const std::string& secret : secrets_) {
    for (size_t at = text.find(secret); at != std::string_view::npos;
         at = text.find(secret, at + 1))
      found.push_back({at, at + secret.size()});
  }
  std::string result = RedactRanges(text, std::move(found));
  RE2::GlobalReplace(&result, *kAssignment, absl::StrCat("\\1", kRedacted));
  RE2::GlobalReplace(&result, UrlPassword(), absl::StrCat("\\1", kRedacted, "@"));
  RE2::GlobalReplace(&result, *kKnownToken, kRedacted);
  return result;
}

void Redactor::RedactEvidence(proto::Node& node) const {
  const auto redact_message = [this](proto::Process& process) {
    process.mutable_fault()->set_message(Redact(process.fault().message()));
  };
  for (proto::Rank& rank : *node.mutable_ranks()) {
    for (std::string& line : *rank.mutable_stdout_tail()) line = Redact(line);
    for (std::string& line : *rank.mutable_stderr_tail()) line = Redact(line);
    if (rank.has_runtime()) {
      rank.mutable_runtime()->set_failure_message(Redact(rank.runtime().failure_message()));
    }
    if (rank.has_exception()) {
      proto::Exception& exception = *rank.mutable_exception();
      exception.set_type(Redact(exception.type()));
      exception.set_message(Redact(exception.message()));
      for (std::string& cause : *exception.mutable_causes()) cause = Redact(cause);
      RedactSources(*exception.mutable_stack()->mutable_frames());
    }
    if (rank.process().has_fault()) redact_message(*rank.mutable_process());
    for (proto::Process& child : *rank.mutable_crashed_children()) redact_message(child);
  }
}

void Redactor::RedactSources(google::protobuf::RepeatedPtrField<proto::Frame>& frames) const {
  for (proto::Frame& frame : frames) {
    for (proto::Symbol& symbol : *frame.mutable_symbols()) {
      if (!symbol.source().empty()) symbol.set_source(Redact(symbol.source()));
    }
  }
}

std::vector<std::string> Redactor::RedactedCommand() const {
  std::vector<std::string> command = command_;
  for (std::string& word : command) word = Redact(ToValidUtf8(word));
  return command;
}

}  // namespace rankwatch

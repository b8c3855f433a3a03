#ifndef RANKWATCH_REPORT_REDACTOR_H_
#define RANKWATCH_REPORT_REDACTOR_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

inline constexpr char kRedacted[] = "[redacted]";

// Whether a variable or flag of this name is likely to hold a secret.
bool IsSecretName(std::string_view name);

// Replaces each run of ranges that overlap or touch with one kRedacted. None may be empty.
struct TextRange {
  size_t begin;
  size_t end;
};
std::string RedactRanges(std::string_view text, std::vector<TextRange> ranges);

// Keeps secrets out of reports. It knows the values of the job's variables and arguments whose
// names suggest a secret, and the usual shapes of others: NAME=VALUE, "Bearer ...", a password in
// a URL, and the prefixes of well-known tokens.
class Redactor {
 public:
  Redactor(const std::map<std::string, std::string>& environment,
           const std::vector<std::string>& command);

  std::string Redact(std::string_view text) const;

  // Covers all that the job's processes wrote: their output, exceptions and abort messages.
  void RedactEvidence(proto::Node& node) const;
  void RedactSources(google::protobuf::RepeatedPtrField<proto::Frame>& frames) const;

  // The command that was given, without its secrets.
  std::vector<std::string> RedactedCommand() const;

  // The values that it knows, line by line.
  const std::vector<std::string>& secrets() const { return secrets_; }

 private:
  std::vector<std::string> command_;  // Without the values of secret flags.
  std::vector<std::string> secrets_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_REPORT_REDACTOR_H_

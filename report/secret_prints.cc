#include "report/secret_prints.h"

#include <algorithm>
#include <map>

#include "report/redactor.h"

namespace rankwatch {
namespace {

// A polynomial in the salt, modulo 2^64.
class RollingHash {
 public:
  RollingHash(uint64_t salt, std::string_view window) : base_(salt | 1) {
    for (const unsigned char byte : window) {
      sum_ = (sum_ + byte) * base_;
      first_weight_ *= base_;
    }
  }

  void Slide(unsigned char leaving, unsigned char entering) {
    sum_ = (sum_ - leaving * first_weight_ + entering) * base_;
  }

  uint32_t value() const { return sum_ >> 32; }

 private:
  const uint64_t base_;
  uint64_t sum_ = 0;
  uint64_t first_weight_ = 1;
};

}  // namespace

proto::SecretPrints TakeSecretPrints(const std::vector<std::string>& secrets, uint64_t salt) {
  proto::SecretPrints prints;
  prints.set_salt(salt);
  for (const std::string& secret : secrets) {
    proto::SecretPrints::Print& print = *prints.add_prints();
    print.set_length(secret.size());
    print.set_hash(RollingHash(salt, secret).value());
  }
  return prints;
}

std::string RedactByPrints(const proto::SecretPrints& prints, std::string_view text) {
  std::map<size_t, std::vector<uint32_t>> hashes_by_length;
  for (const proto::SecretPrints::Print& print : prints.prints()) {
    if (print.length() <= text.size()) hashes_by_length[print.length()].push_back(print.hash());
  }
  // Secrets may overlap, so all are found before any is replaced.
  std::vector<bool> is_secret(text.size());
  for (auto& [length, hashes] : hashes_by_length) {
    std::ranges::sort(hashes);
    RollingHash hash(prints.salt(), text.substr(0, length));
    for (size_t end = length, marked = 0;; ++end) {
      if (std::ranges::binary_search(hashes, hash.value())) {
        for (marked = std::max(marked, end - length); marked < end; ++marked)
          is_secret[marked] = true;
      }
      if (end == text.size()) break;
      hash.Slide(text[end - length], text[end]);
    }
  }
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!is_secret[i]) {
      result += text[i];
    } else if (i == 0 || !is_secret[i - 1]) {
      result += kRedacted;
    }
  }
  return result;
}

}  // namespace rankwatch

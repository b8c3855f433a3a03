#include "launcher/output/line_splitter.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace rankwatch {

void LineSplitter::Write(std::string_view bytes, const std::function<void(std::string)>& on_line) {
  while (true) {
    const size_t newline = bytes.find('\n');
    std::string_view text = bytes.substr(0, newline);
    for (size_t at = 0; (at = text.find('\r')) != std::string_view::npos;
         text.remove_prefix(at + 1)) {
      Append(text.substr(0, at));
      redraw_pending_ = true;
    }
    Append(text);
    if (newline == std::string_view::npos) return;
    on_line(Unfinished());
    line_.clear();
    lost_bytes_ = 0;
    bytes.remove_prefix(newline + 1);
  }
}

void LineSplitter::Append(std::string_view text) {
  if (text.empty()) return;
  if (redraw_pending_) {
    line_.clear();
    lost_bytes_ = 0;
    redraw_pending_ = false;
  }
  const size_t kept = std::min(text.size(), limit_ - line_.size());
  line_ += text.substr(0, kept);
  lost_bytes_ += text.size() - kept;
}

std::string LineSplitter::Unfinished() const {
  if (lost_bytes_ == 0) return line_;
  // A cut through a word could leave the start of a secret, which nothing would then recognize.
  const size_t space = line_.find_last_of(" \t,");
  const size_t kept =
      space != std::string::npos && space >= line_.size() / 2 ? space : line_.size();
  return absl::StrCat(line_.substr(0, kept), "… [", FormatBytes(lost_bytes_ + line_.size() - kept),
                      " more in the log]");
}

}  // namespace rankwatch

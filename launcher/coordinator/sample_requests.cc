#include "launcher/coordinator/sample_requests.h"

#include <algorithm>
#include <limits>

#include "report/verdict/repeated_ranks.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxWaiting = 16;
constexpr int kMaxSamples = 10;
constexpr int64_t kMaxWatchMs = 60000;

absl::Status Ending() { return absl::UnavailableError("the attempt is ending"); }

}  // namespace

void SampleRequests::Request(proto::SurveyRequest request, Done done) {
  if (closed_) return done(Ending());
  if (queue_.size() == kMaxWaiting)
    return done(absl::UnavailableError("too many others are asking"));
  request.set_id(++last_id_);
  request.set_stack_samples(std::clamp(request.stack_samples(), 0, kMaxSamples));
  request.set_watch_ms(std::clamp<int64_t>(request.watch_ms(), 0, kMaxWatchMs));
  queue_.emplace_back(std::move(request), std::move(done));
  if (queue_.size() == 1) ask_(queue_.front().first);
}

void SampleRequests::Answer(int node, proto::Surveyed answer) {
  if (queue_.empty() || answer.id() != queue_.front().first.id()) return;
  answers_[node] = std::move(answer);
  if (std::ssize(answers_) < node_count_) return;
  Result result = {.quiet_ms = std::numeric_limits<int64_t>::max()};
  for (auto& [number, each] : std::exchange(answers_, {})) {
    result.report.add_nodes()->Swap(each.mutable_evidence());
    result.quiet_ms = std::min(result.quiet_ms, each.quiet_ms());
  }
  DropRepeatedRanks(result.report);
  const Done done = std::move(queue_.front().second);
  queue_.pop_front();
  if (!queue_.empty()) ask_(queue_.front().first);
  done(std::move(result));
}

void SampleRequests::Close() {
  closed_ = true;
  for (const auto& [request, done] : std::exchange(queue_, {})) done(Ending());
}

}  // namespace rankwatch

#ifndef RANKWATCH_RUNTIME_TRAINING_ROW_GROUPS_H_
#define RANKWATCH_RUNTIME_TRAINING_ROW_GROUPS_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/training/context.h"

namespace rankwatch {

// Adds up the rows of a matrix that have the same id. The host works out which those are, so that
// the device can add them in a fixed order, with no atomics.
class RowGroups {
 public:
  static absl::StatusOr<RowGroups> Create(Device& device, size_t most_rows);

  // Takes the id of each row.
  absl::Status Plan(Stream& stream, std::span<const int32_t> ids);

  // The distinct ids, ascending.
  size_t size() const { return size_; }
  const Feed<int32_t>& ids() const { return ids_; }

  // `sums` gets a row for each of those.
  absl::Status Sum(Kernels& kernels, const float* rows, size_t width, float* sums) const {
    return kernels.Run(SumRows{rows, starts_.device(), order_.device(), sums, width}, size_);
  }

 private:
  Feed<int32_t> ids_;
  Feed<int32_t> starts_;
  Feed<int32_t> order_;
  size_t size_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_ROW_GROUPS_H_

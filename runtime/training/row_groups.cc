#include "runtime/training/row_groups.h"

#include <algorithm>
#include <vector>

namespace rankwatch {

absl::StatusOr<RowGroups> RowGroups::Create(Device& device, size_t most_rows) {
  RowGroups groups;
  for (Feed<int32_t>* feed : {&groups.ids_, &groups.starts_, &groups.order_}) {
    RW_ASSIGN_OR_RETURN(*feed, Feed<int32_t>::Create(device, most_rows + 1));
  }
  return groups;
}

absl::Status RowGroups::Plan(Stream& stream, std::span<const int32_t> ids) {
  // The id above the row, so that one sort of plain numbers orders by both.
  std::vector<uint64_t> keys(ids.size());
  for (size_t row = 0; row < ids.size(); ++row) {
    keys[row] = static_cast<uint64_t>(ids[row]) << 32 | row;
  }
  std::ranges::sort(keys);
  size_ = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto id = static_cast<int32_t>(keys[i] >> 32);
    if (size_ == 0 || ids_.host()[size_ - 1] != id) {
      starts_.host()[size_] = static_cast<int32_t>(i);
      ids_.host()[size_++] = id;
    }
    order_.host()[i] = static_cast<int32_t>(keys[i]);
  }
  starts_.host()[size_] = static_cast<int32_t>(keys.size());
  RW_RETURN_IF_ERROR(ids_.Send(stream, size_));
  RW_RETURN_IF_ERROR(starts_.Send(stream, size_ + 1));
  return order_.Send(stream, keys.size());
}

}  // namespace rankwatch

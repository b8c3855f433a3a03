#include "progress/call.h"

#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

template <typename Enum, size_t N>
std::string_view Pick(const std::string_view (&names)[N], Enum value) {
  return static_cast<size_t>(value) < N ? names[static_cast<size_t>(value)] : "unknown";
}

}  // namespace

std::string_view NameOf(DataType type) {
  static constexpr std::string_view kNames[] = {"f32", "f64", "f16", "bf16", "i32", "i64", "u8"};
  return Pick(kNames, type);
}

std::string_view NameOf(Reduction reduction) {
  static constexpr std::string_view kNames[] = {"sum", "product", "min", "max", "average"};
  return Pick(kNames, reduction);
}

std::string_view NameOf(Operation operation) {
  static constexpr std::string_view kNames[] = {
      "barrier",        "all_reduce", "broadcast", "reduce",  "all_gather",  "all_gather_unequal",
      "reduce_scatter", "all_to_all", "send",      "receive", "send_receive"};
  return Pick(kNames, operation);
}

std::string Describe(const Call& call) {
  using enum Operation;
  const Operation operation = call.operation;
  if (operation == kBarrier) return "barrier()";
  std::string text = absl::StrCat(NameOf(operation), "(", call.count, " ", NameOf(call.type));
  if (HasReduction(operation)) absl::StrAppend(&text, ", ", NameOf(call.reduction));
  if (HasRoot(operation)) absl::StrAppend(&text, ", root ", call.root);
  if (operation == kAllGatherUnequal) {
    absl::StrAppend(&text, " in all, digest of the counts ", absl::Hex(call.layout));
  }
  if (call.sends()) absl::StrAppend(&text, ", to ", call.root);
  if (call.receives()) absl::StrAppend(&text, ", from ", call.source);
  return text + ")";
}

std::string DescribeTransfer(const Call& call) {
  return absl::StrCat("transfer(", call.count, " ", NameOf(call.type), ")");
}

}  // namespace rankwatch

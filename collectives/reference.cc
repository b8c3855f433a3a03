#include "collectives/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace rankwatch {
namespace {

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    // Keeps 8 significant bits, and fewer below the smallest normal number.
    int exponent = 0;
    std::frexp(value, &exponent);
    const double unit = std::ldexp(1, std::max(exponent, -125) - 8);
    bits = std::bit_cast<uint32_t>(static_cast<float>(std::nearbyint(value / unit) * unit)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits = 0;
};

// Calls `visit` with a stored element and a value to compute with.
template <typename Visitor>
auto WithTypes(DataType type, Visitor visit) {
  switch (type) {
    case DataType::kF32:
      return visit(float{}, float{});
    case DataType::kF64:
      return visit(double{}, double{});
    case DataType::kF16:
      return visit(_Float16{}, float{});
    case DataType::kBF16:
      return visit(BFloat16{}, float{});
    case DataType::kI32:
      return visit(int32_t{}, int32_t{});
    case DataType::kI64:
      return visit(int64_t{}, int64_t{});
    default:
      return visit(uint8_t{}, uint8_t{});
  }
}

template <typename Value>
Value Combine(Reduction reduction, Value a, Value b) {
  if (reduction == Reduction::kMin) return std::min(a, b);
  if (reduction == Reduction::kMax) return std::max(a, b);
  using Wrapping = std::conditional_t<std::is_integral_v<Value>, uint64_t, Value>;
  const auto x = static_cast<Wrapping>(a);
  const auto y = static_cast<Wrapping>(b);
  return static_cast<Value>(reduction == Reduction::kProduct ? x * y : x + y);
}

}  // namespace

std::string EncodeElement(DataType type, double value) {
  return WithTypes(type, [&]<typename Stored, typename Value>(Stored, Value) {
    const auto stored = static_cast<Stored>(static_cast<Value>(value));
    return std::string(reinterpret_cast<const char*>(&stored), sizeof(stored));
  });
}

std::string ReferenceReduce(const std::vector<std::string>& inputs, DataType type,
                            Reduction reduction) {
  return WithTypes(type, [&]<typename Stored, typename Value>(Stored stored, Value value) {
    std::string output = inputs.front();
    for (size_t offset = 0; offset < output.size(); offset += sizeof(stored)) {
      for (size_t rank = 0; rank < inputs.size(); ++rank) {
        std::memcpy(static_cast<void*>(&stored), &inputs[rank][offset], sizeof(stored));
        const auto next = static_cast<Value>(stored);
        value = rank == 0 ? next : Combine(reduction, value, next);
      }
      if (reduction == Reduction::kAverage) value = value / static_cast<int>(inputs.size());
      stored = static_cast<Stored>(value);
      std::memcpy(&output[offset], &stored, sizeof(stored));
    }
    return output;
  });
}

size_t CountWrong(std::string_view actual, std::string_view expected, DataType type,
                  Reduction reduction) {
  if (actual == expected) return 0;
  // NCCL scales before it adds, and rounds at each step.
  const bool is_rounded = reduction == Reduction::kAverage && type <= DataType::kBF16;
  const double tolerance = !is_rounded ? 0 : (SizeOf(type) == 2 ? 0.1 : 1e-5);
  return WithTypes(type, [&]<typename Stored, typename Value>(Stored stored, Value) {
    const auto read = [&](std::string_view bytes, size_t offset) {
      std::memcpy(static_cast<void*>(&stored), &bytes[offset], sizeof(stored));
      return static_cast<long double>(static_cast<Value>(stored));
    };
    size_t wrong = 0;
    for (size_t offset = 0; offset < expected.size(); offset += sizeof(stored)) {
      wrong += !(std::abs(read(actual, offset) - read(expected, offset)) <= tolerance);
    }
    return wrong;
  });
}

std::string ExactInput(DataType type, Reduction reduction, size_t count, int rank, int ranks,
                       unsigned seed) {
  // Only a few ranks differ from the neutral value at each position, which keeps results small.
  constexpr int kActiveRanks = 4;
  constexpr int kValues = 8;
  const bool is_product = reduction == Reduction::kProduct;
  std::vector<std::string> values;
  for (int i = 0; i < kValues; ++i) {
    const int whole = is_product ? 1 + i % 3 : i;
    values.push_back(EncodeElement(type, type == DataType::kU8 || i < 6 ? whole : -whole));
  }
  const std::string neutral = EncodeElement(type, is_product ? 1 : 0);

  std::string input;
  input.reserve(count * SizeOf(type));
  for (size_t i = 0; i < count; ++i) {
    const uint64_t place = ((i + (uint64_t{seed} << 40)) * 0x9e3779b97f4a7c15) >> 32;
    const uint64_t pick = ((place + rank) * 0xbf58476d1ce4e5b9) >> 61;
    input += (place + rank) % ranks < kActiveRanks ? values[pick] : neutral;
  }
  return input;
}

}  // namespace rankwatch

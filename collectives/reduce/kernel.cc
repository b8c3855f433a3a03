// One source for every instruction set; the build names the function RANKWATCH_REDUCE_KERNEL. It
// uses no inline function from elsewhere, since the linker could pick this copy for all callers.

#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "collectives/reduce/reduce.h"

namespace rankwatch {
namespace {

#if defined(__AVX512F__)
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif

template <typename T, size_t Bytes = kVectorBytes>
using Vector [[gnu::vector_size(Bytes)]] = T;

// A format says how a vector of stored elements becomes one to compute with, and back.
template <typename T>
struct Plain {
  using Lane = T;
  using Stored = Vector<T>;
  static Stored Widen(Stored stored) { return stored; }
  static Stored Narrow(Stored value) { return value; }
};

struct BFloat16 {
  using Lane = float;
  using Stored = Vector<uint16_t, kVectorBytes / 2>;
  using Bits = Vector<uint32_t>;

  static Vector<float> Widen(Stored stored) {
    return __builtin_bit_cast(Vector<float>, __builtin_convertvector(stored, Bits) << 16);
  }
  static Stored Narrow(Vector<float> value) {
    const auto bits = __builtin_bit_cast(Bits, value);
    const Bits rounded = bits + 0x7fff + ((bits >> 16) & 1);
    // Rounding could turn a NaN into an infinity.
    const auto is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return __builtin_convertvector((is_nan ? bits | 0x400000 : rounded) >> 16, Stored);
  }
};

struct Float16 {
  using Lane = float;
#if defined(__AVX512F__)
  // The masked forms, since GCC warns of the undefined operand in the plain ones.
  using Stored = __m256i;
  static Vector<float> Widen(Stored stored) { return _mm512_maskz_cvtph_ps(0xffff, stored); }
  static Stored Narrow(Vector<float> value) {
    return _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
  }
#elif defined(__F16C__)
  using Stored = __m128i;
  static Vector<float> Widen(Stored stored) { return _mm256_cvtph_ps(stored); }
  static Stored Narrow(Vector<float> value) {
    return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
  }
#else
  using Stored = Vector<_Float16, kVectorBytes / 2>;
  static Vector<float> Widen(Stored stored) {
    return __builtin_convertvector(stored, Vector<float>);
  }
  static Stored Narrow(Vector<float> value) { return __builtin_convertvector(value, Stored); }
#endif
};

template <Reduction How, typename V>
V Combine(V a, V b) {
  if constexpr (How == Reduction::kProduct) return a * b;
  if constexpr (How == Reduction::kMin) return b < a ? b : a;
  if constexpr (How == Reduction::kMax) return a < b ? b : a;
  return a + b;
}

template <typename Lane>
Vector<Lane> Divide(Vector<Lane> sum, int divisor) {
  if constexpr (std::is_floating_point_v<Lane>) return sum / static_cast<Lane>(divisor);
  // Lane by lane, since the divisor may not fit in one.
  for (size_t lane = 0; lane < kVectorBytes / sizeof(Lane); ++lane) sum[lane] = sum[lane] / divisor;
  return sum;
}

// Reduces `Width` vectors from `offset` on. Only the first `bytes` of each exist.
template <typename Format, Reduction How, int Width>
[[gnu::always_inline]] inline void ReduceBlock(const ReduceArguments& arguments, size_t offset,
                                               size_t bytes) {
  const auto load = [&](int input, int index) {
    typename Format::Stored stored = {};
    std::memcpy(&stored, static_cast<const char*>(arguments.inputs[input]) + offset + index * bytes,
                bytes);
    return Format::Widen(stored);
  };
  Vector<typename Format::Lane> values[Width];
  for (int index = 0; index < Width; ++index) values[index] = load(0, index);
  for (int input = 1; input < arguments.input_count; ++input) {
    for (int index = 0; index < Width; ++index) {
      values[index] = Combine<How>(values[index], load(input, index));
    }
  }
  for (int index = 0; index < Width; ++index) {
    if constexpr (How == Reduction::kAverage) {
      values[index] = Divide<typename Format::Lane>(values[index], arguments.divisor);
    }
    const typename Format::Stored stored = Format::Narrow(values[index]);
    std::memcpy(static_cast<char*>(arguments.output) + offset + index * bytes, &stored, bytes);
  }
}

// By value, or each store would oblige the compiler to read the arguments again.
template <typename Format, Reduction How>
void ReduceAll(const ReduceArguments arguments) {
  constexpr int kWidth = 4;
  constexpr size_t kStored = sizeof(typename Format::Stored);
  constexpr size_t kLanes = kVectorBytes / sizeof(typename Format::Lane);
  const size_t end = arguments.count * (kStored / kLanes);
  size_t offset = 0;
  for (; offset + kWidth * kStored <= end; offset += kWidth * kStored) {
    ReduceBlock<Format, How, kWidth>(arguments, offset, kStored);
  }
  for (; offset < end; offset += kStored) {
    ReduceBlock<Format, How, 1>(arguments, offset, end - offset < kStored ? end - offset : kStored);
  }
}

template <typename Format>
void ReduceAs(const ReduceArguments& arguments) {
  switch (arguments.reduction) {
    case Reduction::kSum:
      return ReduceAll<Format, Reduction::kSum>(arguments);
    case Reduction::kProduct:
      return ReduceAll<Format, Reduction::kProduct>(arguments);
    case Reduction::kMin:
      return ReduceAll<Format, Reduction::kMin>(arguments);
    case Reduction::kMax:
      return ReduceAll<Format, Reduction::kMax>(arguments);
    case Reduction::kAverage:
      return ReduceAll<Format, Reduction::kAverage>(arguments);
  }
}

}  // namespace

void RANKWATCH_REDUCE_KERNEL(const ReduceArguments& arguments) {
  switch (arguments.type) {
    case DataType::kF32:
      return ReduceAs<Plain<float>>(arguments);
    case DataType::kF64:
      return ReduceAs<Plain<double>>(arguments);
    case DataType::kF16:
      return ReduceAs<Float16>(arguments);
    case DataType::kBF16:
      return ReduceAs<BFloat16>(arguments);
    case DataType::kI32:
      return ReduceAs<Plain<int32_t>>(arguments);
    case DataType::kI64:
      return ReduceAs<Plain<int64_t>>(arguments);
    case DataType::kU8:
      return ReduceAs<Plain<uint8_t>>(arguments);
  }
}

}  // namespace rankwatch

// The arithmetic of training, in f32, behind one interface for both devices: oneDNN and vectorized
// loops on the CPU; cuDNN, cuBLAS and our own kernels on a GPU.
//
// Each call is queued on the stream that the object was made for. All memory is the device's.
// Results are the same from run to run, on one kind of processor with one number of threads.
// Not thread-safe.

#ifndef RANKWATCH_KERNELS_KERNELS_H_
#define RANKWATCH_KERNELS_KERNELS_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "absl/status/status.h"
#include "kernels/functors.h"

namespace rankwatch {

// A batch of images: [count][height][width][channels] if the kernels are channels_last(), and else
// [count][channels][height][width].
struct Images {
  int count;
  int channels;
  int height;
  int width;

  size_t size_of_one() const { return size_t{1} * channels * height * width; }
  auto operator<=>(const Images&) const = default;
};

// With stride 1. The weights are [filters][channels][size][size], as in PyTorch.
struct Convolution {
  Images input;
  int filters;
  int size;
  int padding;

  Images output() const {
    const int growth = 2 * padding - size + 1;
    return {input.count, filters, input.height + growth, input.width + growth};
  }
  auto operator<=>(const Convolution&) const = default;
};

// The maxima of squares that do not overlap, of at most 15 by 15. A ragged edge is dropped.
struct MaxPooling {
  Images input;
  int size;

  Images output() const {
    return {input.count, input.channels, input.height / size, input.width / size};
  }
  auto operator<=>(const MaxPooling&) const = default;
};

// The weights are [outputs][inputs], as in PyTorch.
struct Linear {
  int count;
  int inputs;
  int outputs;
};

// A layer's parameters and its input, or their gradients.
template <typename Number>
struct Operands {
  Number* x;  // A null gradient is not computed.
  Number* weights;
  Number* bias;
};

#define RW_INTERNAL_THEN(Functor) , Functor
using AnyFunctor = std::variant<std::monostate RW_FOR_EACH_FUNCTOR(RW_INTERNAL_THEN)>;
#undef RW_INTERNAL_THEN

class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual bool channels_last() const = 0;

  // Gradients are overwritten, not added to. No batch may be empty.
  virtual absl::Status Forward(const Convolution& shape, Operands<const float> in, float* y) = 0;
  virtual absl::Status Backward(const Convolution& shape, Operands<const float> in, const float* dy,
                                Operands<float> gradients) = 0;

  // `memo` has a byte for each output, and carries what Backward needs.
  virtual absl::Status Forward(const MaxPooling& shape, const float* x, float* y,
                               uint8_t* memo) = 0;
  virtual absl::Status Backward(const MaxPooling& shape, const float* x, const float* y,
                                const uint8_t* memo, const float* dy, float* dx) = 0;

  absl::Status Forward(const Linear& shape, Operands<const float> in, float* y);
  absl::Status Backward(const Linear& shape, Operands<const float> in, const float* dy,
                        Operands<float> gradients);

  // One of kernels/functors.h, for `count` indices or rows: ReLU, embeddings, the loss, optimizers.
  virtual absl::Status Run(const AnyFunctor& functor, size_t count) = 0;

 protected:
  // c = a b + keep c, for matrices that are stored by rows: c is [m][n], and the sum is over k.
  struct Product {
    const float* a;
    bool transpose_a;
    const float* b;
    bool transpose_b;
    float* c;
    float keep;
    int m;
    int n;
    int k;

    int a_stride() const { return transpose_a ? m : k; }
    int b_stride() const { return transpose_b ? k : n; }
  };

  virtual absl::Status Multiply(const Product& product) = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_KERNELS_KERNELS_H_

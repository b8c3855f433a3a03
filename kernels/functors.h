// The kernels that we write ourselves, as device/cuda/kernel.h describes. This one source runs on
// both devices. No two indices write to one place, so results do not depend on the order.

#ifndef RANKWATCH_KERNELS_FUNCTORS_H_
#define RANKWATCH_KERNELS_FUNCTORS_H_

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "device/cuda/kernel.h"

namespace rankwatch {

// A functor with a `width` is called for each row and column of a matrix, and its count is of rows.
// That saves a CPU the division, and lets it vectorize the columns.

struct ReluForward {
  const float* x;
  float* y;
  RW_KERNEL void operator()(size_t i) const { y[i] = x[i] < 0 ? 0 : x[i]; }  // NaN stays NaN.
};

struct ReluBackward {
  const float* y;
  const float* dy;
  float* dx;
  RW_KERNEL void operator()(size_t i) const {
    const float gradient = dy[i];
    dx[i] = y[i] > 0 ? gradient : 0;
  }
};

struct RepeatRow {
  const float* source;
  float* y;
  size_t width;
  RW_KERNEL void operator()(size_t row, size_t column) const {
    y[row * width + column] = source[column];
  }
};

// Once for each column.
struct SumColumn {
  const float* x;
  float* sums;
  size_t rows;
  size_t columns;
  RW_KERNEL void operator()(size_t column) const {
    float sum = 0;
    for (size_t row = 0; row < rows; ++row) sum += x[row * columns + column];
    sums[column] = sum;
  }
};

// Turns matrices of [width][height] into [height][width].
struct Transpose {
  const float* x;
  float* y;
  size_t height;
  size_t width;
  RW_KERNEL void operator()(size_t row, size_t column) const {
    y[row * width + column] = x[(row / height * width + column) * height + row % height];
  }
};

// Once for each sample, forward and backward. The gradient is that of `scale` times the loss.
struct SoftmaxCrossEntropy {
  const float* logits;    // [samples][classes]
  const int32_t* labels;  // Null means that the first class is always the right one.
  float* losses;
  float* dlogits;
  size_t classes;
  float scale;
  RW_KERNEL void operator()(size_t sample) const {
    const float* own = logits + sample * classes;
    float* gradient = dlogits + sample * classes;
    const size_t label = labels != nullptr ? labels[sample] : 0;
    float largest = own[0];
    for (size_t i = 1; i < classes; ++i) largest = own[i] > largest ? own[i] : largest;
    float sum = 0;
    for (size_t i = 0; i < classes; ++i) sum += gradient[i] = expf(own[i] - largest);
    losses[sample] = logf(sum) + (largest - own[label]);
    for (size_t i = 0; i < classes; ++i) {
      gradient[i] = scale * (gradient[i] / sum - (i == label ? 1.0F : 0.0F));
    }
  }
};

// An embedding's forward pass.
struct GatherRows {
  const float* table;
  const int32_t* ids;
  float* y;
  size_t width;
  RW_KERNEL void operator()(size_t row, size_t column) const {
    y[row * width + column] = table[ids[row] * width + column];
  }
};

// Its backward pass: row r is the sum of the rows order[starts[r]] to order[starts[r + 1] - 1].
struct SumRows {
  const float* x;
  const int32_t* starts;
  const int32_t* order;
  float* y;
  size_t width;
  RW_KERNEL void operator()(size_t row, size_t column) const {
    float sum = 0;
    for (int32_t i = starts[row]; i < starts[row + 1]; ++i) sum += x[order[i] * width + column];
    y[row * width + column] = sum;
  }
};

// Once for each key: its dot product with its sample's query.
struct ScoreForward {
  const float* queries;  // [samples][size]
  const float* keys;     // [samples][choices][size]
  float* scores;         // [samples][choices]
  size_t choices;
  size_t size;
  RW_KERNEL void operator()(size_t key) const {
    const float* query = queries + key / choices * size;
    float sum = 0;
    for (size_t i = 0; i < size; ++i) sum += query[i] * keys[key * size + i];
    scores[key] = sum;
  }
};

struct ScoreBackward {
  const float* queries;
  const float* keys;
  const float* dscores;
  float* dqueries;
  float* dkeys;
  size_t choices;
  size_t width;
  RW_KERNEL void operator()(size_t sample, size_t column) const {
    float sum = 0;
    for (size_t key = sample * choices; key < (sample + 1) * choices; ++key) {
      sum += dscores[key] * keys[key * width + column];
      dkeys[key * width + column] = dscores[key] * queries[sample * width + column];
    }
    dqueries[sample * width + column] = sum;
  }
};

// The three optimizers compute what those of torch.optim do.

struct SgdUpdate {
  float* weights;
  const float* gradients;
  float* velocities;
  float rate;
  float momentum;
  float decay;
  RW_KERNEL void operator()(size_t i) const {
    velocities[i] = momentum * velocities[i] + (gradients[i] + decay * weights[i]);
    weights[i] -= rate * velocities[i];
  }
};

struct AdamWUpdate {
  float* weights;
  const float* gradients;
  float* means;
  float* squares;
  float rate;
  float beta1;
  float beta2;
  float epsilon;
  float decay;
  float correction1;  // 1 - beta1^t
  float correction2;  // The square root of 1 - beta2^t.
  RW_KERNEL void operator()(size_t i) const {
    means[i] = beta1 * means[i] + (1 - beta1) * gradients[i];
    squares[i] = beta2 * squares[i] + (1 - beta2) * gradients[i] * gradients[i];
    weights[i] = weights[i] * (1 - rate * decay) -
                 rate / correction1 * means[i] / (sqrtf(squares[i]) / correction2 + epsilon);
  }
};

// For the rows that `ids` names, each at most once.
struct AdaGradRowUpdate {
  float* table;
  float* squares;
  const int32_t* ids;
  const float* gradients;
  size_t width;
  float rate;
  float epsilon;
  RW_KERNEL void operator()(size_t row, size_t column) const {
    const size_t i = ids[row] * width + column;
    const float gradient = gradients[row * width + column];
    squares[i] += gradient * gradient;
    table[i] -= rate * gradient / (sqrtf(squares[i]) + epsilon);
  }
};

}  // namespace rankwatch

// Calls X with the name of each.
// clang-format off
#define RW_FOR_EACH_FUNCTOR(X)                                                        \
  X(ReluForward) X(ReluBackward) X(RepeatRow) X(SumColumn) X(Transpose)               \
  X(SoftmaxCrossEntropy) X(GatherRows) X(SumRows) X(ScoreForward) X(ScoreBackward)    \
  X(SgdUpdate) X(AdamWUpdate) X(AdaGradRowUpdate)
// clang-format on

#endif  // RANKWATCH_KERNELS_FUNCTORS_H_

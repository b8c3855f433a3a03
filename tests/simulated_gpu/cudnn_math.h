// The arithmetic of the simulated cuDNN, on arrays of [n][c][h][w].

#ifndef RANKWATCH_TESTS_SIMULATED_GPU_CUDNN_MATH_H_
#define RANKWATCH_TESTS_SIMULATED_GPU_CUDNN_MATH_H_

#include <cstddef>
#include <vector>

namespace simulated_gpu {

struct Shape {
  int n;
  int c;
  int h;
  int w;

  size_t size() const { return size_t{1} * n * c * h * w; }
  size_t At(int in, int ic, int ih, int iw) const {
    return ((size_t{1} * in * c + ic) * h + ih) * w + iw;
  }
  bool operator==(const Shape&) const = default;
};

enum class Unknown { kInput, kFilter, kOutput };

// The three passes add up the same products, and differ only in which array is the result. `arrays`
// are the input, the filter and the output, or their gradients.
std::vector<float> Convolve(Unknown unknown, const Shape& x, const Shape& filter, const Shape& y,
                            int padding, const std::vector<float*>& arrays);

// For each output of a pooling, the index of the first largest input in its window.
std::vector<size_t> FindMaxima(const Shape& x, const Shape& y, int window, const float* input);

}  // namespace simulated_gpu

#endif  // RANKWATCH_TESTS_SIMULATED_GPU_CUDNN_MATH_H_

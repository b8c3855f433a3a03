#include "tests/simulated_gpu/cudnn_math.h"

#include <algorithm>
#include <cmath>

namespace simulated_gpu {

std::vector<float> Convolve(Unknown unknown, const Shape& x, const Shape& filter, const Shape& y,
                            int padding, const std::vector<float*>& arrays) {
  const Shape shapes[] = {x, filter, y};
  std::vector<float> result(shapes[static_cast<int>(unknown)].size());
  std::vector<float*> all = arrays;
  all[static_cast<int>(unknown)] = result.data();
  for (size_t tap = 0; tap < filter.size(); ++tap) {
    const int dw = static_cast<int>(tap % filter.w) - padding;
    const int dh = static_cast<int>(tap / filter.w % filter.h) - padding;
    const int c = static_cast<int>(tap / filter.w / filter.h % filter.c);
    const int k = static_cast<int>(tap / filter.w / filter.h / filter.c);
    const int first = std::max(0, -dw);
    const int count = std::min(y.w, x.w - dw) - first;
    float& weight = all[1][tap];
    for (int n = 0; n < x.n; ++n) {
      for (int h = std::max(0, -dh); h < std::min(y.h, x.h - dh); ++h) {
        float* in = all[0] + x.At(n, c, h + dh, first + dw);
        float* out = all[2] + y.At(n, k, h, first);
        for (int w = 0; w < count; ++w) {
          if (unknown == Unknown::kOutput) out[w] += in[w] * weight;
          if (unknown == Unknown::kInput) in[w] += out[w] * weight;
          if (unknown == Unknown::kFilter) weight += in[w] * out[w];
        }
      }
    }
  }
  return result;
}

std::vector<size_t> FindMaxima(const Shape& x, const Shape& y, int window, const float* input) {
  std::vector<size_t> maxima(y.size());
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t corner = (i / y.w / y.h * x.h + i / y.w % y.h * window) * x.w + i % y.w * window;
    maxima[i] = corner;
    for (int cell = 1; cell < window * window; ++cell) {
      const size_t at = corner + cell / window * x.w + cell % window;
      if (input[at] > input[maxima[i]] || std::isnan(input[at])) maxima[i] = at;
    }
  }
  return maxima;
}

}  // namespace simulated_gpu

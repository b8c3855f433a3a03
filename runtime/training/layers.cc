#include "runtime/training/layers.h"

namespace rankwatch {
namespace {

class Convolving final : public Layer {
 public:
  Convolving(int filters, int size, int padding)
      : filters_(filters), size_(size), padding_(padding) {}

  Images OutputOf(const Images& input) const override { return ShapeFor(input).output(); }
  std::vector<int64_t> WeightShape(const Images& input) const override {
    return {filters_, input.channels, size_, size_};
  }
  absl::Status Forward(Kernels& kernels, const Images& input,
                       const LayerMemory& memory) const override {
    return kernels.Forward(ShapeFor(input), memory.in, memory.y);
  }
  absl::Status Backward(Kernels& kernels, const Images& input,
                        const LayerMemory& memory) const override {
    return kernels.Backward(ShapeFor(input), memory.in, memory.dy, memory.gradients);
  }

 private:
  Convolution ShapeFor(const Images& input) const { return {input, filters_, size_, padding_}; }

  const int filters_;
  const int size_;
  const int padding_;
};

class Pooling final : public Layer {
 public:
  explicit Pooling(int size) : size_(size) {}

  Images OutputOf(const Images& input) const override { return MaxPooling{input, size_}.output(); }
  absl::Status Forward(Kernels& kernels, const Images& input,
                       const LayerMemory& memory) const override {
    return kernels.Forward(MaxPooling{input, size_}, memory.in.x, memory.y, memory.memo);
  }
  absl::Status Backward(Kernels& kernels, const Images& input,
                        const LayerMemory& memory) const override {
    return kernels.Backward(MaxPooling{input, size_}, memory.in.x, memory.y, memory.memo, memory.dy,
                            memory.gradients.x);
  }

 private:
  const int size_;
};

class Rectifying final : public Layer {
 public:
  absl::Status Forward(Kernels& kernels, const Images& input,
                       const LayerMemory& memory) const override {
    return kernels.Run(ReluForward{memory.in.x, memory.y}, input.count * input.size_of_one());
  }
  absl::Status Backward(Kernels& kernels, const Images& input,
                        const LayerMemory& memory) const override {
    return kernels.Run(ReluBackward{memory.y, memory.dy, memory.gradients.x},
                       input.count * input.size_of_one());
  }
};

// Puts the features in PyTorch's order, so that the next layer's weights mean the same everywhere.
class Flattening final : public Layer {
 public:
  Images OutputOf(const Images& input) const override {
    return {input.count, static_cast<int>(input.size_of_one()), 1, 1};
  }
  absl::Status Forward(Kernels& kernels, const Images& input,
                       const LayerMemory& memory) const override {
    const size_t height = Planes(kernels, input);
    return kernels.Run(Transpose{memory.in.x, memory.y, height, input.size_of_one() / height},
                       input.count * height);
  }
  absl::Status Backward(Kernels& kernels, const Images& input,
                        const LayerMemory& memory) const override {
    const size_t width = Planes(kernels, input);
    const size_t height = input.size_of_one() / width;
    return kernels.Run(Transpose{memory.dy, memory.gradients.x, height, width},
                       input.count * height);
  }

 private:
  // With 1, the transpose is a copy.
  static size_t Planes(const Kernels& kernels, const Images& input) {
    return kernels.channels_last() ? input.channels : 1;
  }
};

class Dense final : public Layer {
 public:
  explicit Dense(int outputs) : outputs_(outputs) {}

  Images OutputOf(const Images& input) const override { return {input.count, outputs_, 1, 1}; }
  std::vector<int64_t> WeightShape(const Images& input) const override {
    return {outputs_, ShapeFor(input).inputs};
  }
  absl::Status Forward(Kernels& kernels, const Images& input,
                       const LayerMemory& memory) const override {
    return kernels.Forward(ShapeFor(input), memory.in, memory.y);
  }
  absl::Status Backward(Kernels& kernels, const Images& input,
                        const LayerMemory& memory) const override {
    return kernels.Backward(ShapeFor(input), memory.in, memory.dy, memory.gradients);
  }

 private:
  Linear ShapeFor(const Images& input) const {
    return {input.count, static_cast<int>(input.size_of_one()), outputs_};
  }

  const int outputs_;
};

}  // namespace

std::unique_ptr<Layer> ConvolutionLayer(int filters, int size, int padding) {
  return std::make_unique<Convolving>(filters, size, padding);
}
std::unique_ptr<Layer> MaxPoolLayer(int size) { return std::make_unique<Pooling>(size); }
std::unique_ptr<Layer> ReluLayer() { return std::make_unique<Rectifying>(); }
std::unique_ptr<Layer> FlattenLayer() { return std::make_unique<Flattening>(); }
std::unique_ptr<Layer> LinearLayer(int outputs) { return std::make_unique<Dense>(outputs); }

}  // namespace rankwatch

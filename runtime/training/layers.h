// The layers of a Network. Each keeps no state between batches but its parameters.

#ifndef RANKWATCH_RUNTIME_TRAINING_LAYERS_H_
#define RANKWATCH_RUNTIME_TRAINING_LAYERS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace rankwatch {

// What a layer reads and writes for one batch. A layer without parameters gets nulls for them.
struct LayerMemory {
  Operands<const float> in;
  float* y;
  uint8_t* memo;  // A byte for each output, kept from the forward pass to the backward one.
  const float* dy;
  Operands<float> gradients;
};

class Layer {
 public:
  virtual ~Layer() = default;

  // A vector has a height and a width of 1.
  virtual Images OutputOf(const Images& input) const { return input; }
  // Empty for a layer without parameters. The bias has as many as the first dimension.
  virtual std::vector<int64_t> WeightShape(const Images&) const { return {}; }

  virtual absl::Status Forward(Kernels& kernels, const Images& input,
                               const LayerMemory& memory) const = 0;
  virtual absl::Status Backward(Kernels& kernels, const Images& input,
                                const LayerMemory& memory) const = 0;
};

// As their namesakes in torch.nn. A linear layer that follows images needs Flatten before it.
std::unique_ptr<Layer> ConvolutionLayer(int filters, int size, int padding);
std::unique_ptr<Layer> MaxPoolLayer(int size);
std::unique_ptr<Layer> ReluLayer();
std::unique_ptr<Layer> FlattenLayer();
std::unique_ptr<Layer> LinearLayer(int outputs);

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_LAYERS_H_

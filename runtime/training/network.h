#ifndef RANKWATCH_RUNTIME_TRAINING_NETWORK_H_
#define RANKWATCH_RUNTIME_TRAINING_NETWORK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/training/context.h"
#include "runtime/training/layers.h"
#include "runtime/training/model.h"

namespace rankwatch {

// Layers in a row, like torch.nn.Sequential, trained with data parallelism.
//
// All parameters lie in one array, in the order of the layers, and their gradients in another. The
// backward pass fills that from the end, and each time a *bucket* of it is full, that is summed
// over the ranks on the exchange stream while the pass goes on.
class Network {
 public:
  struct NamedLayer {
    std::string name;  // Its tensors are NAME.weight and NAME.bias.
    std::shared_ptr<const Layer> layer;
  };

  // `input.count` is the largest batch on one rank. The parameters start as PyTorch's would.
  static absl::StatusOr<Network> Create(TrainingContext& context, Images input,
                                        const std::vector<NamedLayer>& layers, Random random,
                                        size_t bucket_bytes = size_t{256} << 10);

  // Images are in the layout of the kernels. The three pointers are to the device's memory.
  absl::Status Forward(const float* input, int count);
  const float* output() const { return stages_.back().y.data<float>(); }
  float* output_gradient() const { return stages_.back().dy.data<float>(); }

  // After Forward, and once output_gradient() has been written. With a count of 0 it gives zeros.
  absl::Status Backward();
  // Has the compute stream wait until gradients() are the sums over all ranks.
  absl::Status AwaitGradients();

  size_t parameter_count() const { return parameters_.size() / sizeof(float); }
  float* parameters() const { return parameters_.data<float>(); }
  const float* gradients() const { return gradients_.data<float>(); }

  // Names the parts of `array`, which is laid out like the parameters: PREFIX + "conv1.weight".
  std::vector<Tensor> TensorsIn(float* array, const std::string& prefix = "") const;

 private:
  struct Stage {
    NamedLayer named;
    Images input;
    std::vector<int64_t> weight_shape;
    size_t weights_at = 0;
    size_t bias_at = 0;
    Buffer y;
    Buffer dy;
    Buffer memo;
  };

  Network(TrainingContext& context, size_t bucket_bytes)
      : context_(&context), bucket_bytes_(bucket_bytes) {}

  LayerMemory MemoryOf(size_t stage) const;
  Images InputOf(size_t stage) const;

  TrainingContext* context_;
  size_t bucket_bytes_;
  std::vector<Stage> stages_;
  Buffer parameters_;
  Buffer gradients_;
  const float* input_ = nullptr;
  int count_ = 0;
  int capacity_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_NETWORK_H_

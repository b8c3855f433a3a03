// What the trainer needs of a model. Network and Embedding are the parts to build one from.

#ifndef RANKWATCH_RUNTIME_TRAINING_MODEL_H_
#define RANKWATCH_RUNTIME_TRAINING_MODEL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/training/random.h"
#include "runtime/training/sampler.h"

namespace rankwatch {

// Floats in the device's memory, under the name and in the shape that PyTorch would give them.
struct Tensor {
  std::string name;
  std::vector<int64_t> shape;
  float* data = nullptr;

  size_t count() const {
    return std::reduce(shape.begin(), shape.end(), size_t{1}, std::multiplies());
  }
  size_t bytes() const { return count() * sizeof(float); }
};

// The trainer calls the five phases of a step in order, on all ranks, and then waits for the job's
// stream. They queue their work on that stream. A rank's shard may be empty.
class Model {
 public:
  virtual ~Model() = default;

  // Goes into its files. A checkpoint whose metadata or tensors differ is refused.
  virtual std::map<std::string, std::string> metadata() const = 0;
  virtual std::vector<Tensor> weights() const = 0;
  virtual std::vector<Tensor> optimizer_state() const = 0;
  virtual int64_t sample_count() const = 0;

  // `random` is new for each step and the same on all ranks. If a sample's random numbers come from
  // random.For(sample), they do not depend on the rank that gets it.
  virtual absl::Status Load(const Sampler::Shard& shard, Random random) = 0;
  // Writes the loss of each sample. Gradients are of the mean over the whole batch.
  virtual absl::Status Forward(float* losses) = 0;
  // Also starts to exchange the gradients.
  virtual absl::Status Backward() = 0;
  virtual absl::Status AwaitGradients() = 0;
  // `step` counts from 0.
  virtual absl::Status Update(int64_t step) = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_MODEL_H_

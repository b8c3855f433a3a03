#ifndef RANKWATCH_RUNTIME_TRAINING_OPTIMIZER_H_
#define RANKWATCH_RUNTIME_TRAINING_OPTIMIZER_H_

#include <cstdint>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/training/network.h"

namespace rankwatch {

// The defaults are those of torch.optim, but for the momentum.
struct Sgd {
  float momentum = 0.9;
  float decay = 0;
};

struct AdamW {
  float beta1 = 0.9;
  float beta2 = 0.999;
  float epsilon = 1e-8;
  float decay = 0.01;
};

// Updates all of a network's parameters with one kernel.
class Optimizer {
 public:
  using Method = std::variant<Sgd, AdamW>;

  static absl::StatusOr<Optimizer> Create(TrainingContext& context, const Network& network,
                                          Method method);

  // `step` counts from 0.
  absl::Status Update(Kernels& kernels, const Network& network, int64_t step, float rate) const;

  std::vector<Tensor> StateFor(const Network& network) const;

 private:
  Method method_;
  Buffer first_;
  Buffer second_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_OPTIMIZER_H_

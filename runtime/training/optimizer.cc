#include "runtime/training/optimizer.h"

#include <algorithm>
#include <cmath>

namespace rankwatch {

absl::StatusOr<Optimizer> Optimizer::Create(TrainingContext& context, const Network& network,
                                            Method method) {
  Optimizer optimizer;
  optimizer.method_ = method;
  RW_ASSIGN_OR_RETURN(optimizer.first_, context.Zeros(network.parameter_count()));
  RW_ASSIGN_OR_RETURN(
      optimizer.second_,
      context.Zeros(std::holds_alternative<AdamW>(method) ? network.parameter_count() : 0));
  return optimizer;
}

absl::Status Optimizer::Update(Kernels& kernels, const Network& network, int64_t step,
                               float rate) const {
  if (const Sgd* sgd = std::get_if<Sgd>(&method_)) {
    return kernels.Run(SgdUpdate{network.parameters(), network.gradients(), first_.data<float>(),
                                 rate, sgd->momentum, sgd->decay},
                       network.parameter_count());
  }
  const auto& adam = std::get<AdamW>(method_);
  const auto correction = [step](double beta) { return 1 - std::pow(beta, step + 1); };
  return kernels.Run(AdamWUpdate{network.parameters(), network.gradients(), first_.data<float>(),
                                 second_.data<float>(), rate, adam.beta1, adam.beta2, adam.epsilon,
                                 adam.decay, static_cast<float>(correction(adam.beta1)),
                                 static_cast<float>(std::sqrt(correction(adam.beta2)))},
                     network.parameter_count());
}

std::vector<Tensor> Optimizer::StateFor(const Network& network) const {
  if (std::holds_alternative<Sgd>(method_)) {
    return network.TensorsIn(first_.data<float>(), "optimizer.momentum_buffer.");
  }
  std::vector<Tensor> state = network.TensorsIn(first_.data<float>(), "optimizer.exp_avg.");
  std::ranges::copy(network.TensorsIn(second_.data<float>(), "optimizer.exp_avg_sq."),
                    std::back_inserter(state));
  return state;
}

}  // namespace rankwatch

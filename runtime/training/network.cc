#include "runtime/training/network.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

// Appends uniform values, and then zeros up to the next multiple of what libraries like to align
// to.
size_t AppendRandom(size_t count, float bound, Random& random, std::vector<float>& values) {
  constexpr size_t kAlignment = 64;
  const size_t start = values.size();
  std::generate_n(std::back_inserter(values), count, [&] { return random.Within(bound); });
  values.resize((values.size() + kAlignment - 1) / kAlignment * kAlignment);
  return start;
}

}  // namespace

absl::StatusOr<Network> Network::Create(TrainingContext& context, Images input,
                                        const std::vector<NamedLayer>& layers, Random random,
                                        size_t bucket_bytes) {
  Network network(context, bucket_bytes);
  network.capacity_ = input.count;
  std::vector<float> parameters;
  for (const NamedLayer& named : layers) {
    const Images output = named.layer->OutputOf(input);
    if (std::min({output.count, output.channels, output.height, output.width}) < 1) {
      return absl::InvalidArgumentError(absl::StrCat("layer ", network.stages_.size(),
                                                     " has no output for an input of ",
                                                     input.height, " by ", input.width));
    }
    Stage& stage = network.stages_.emplace_back(named, input, named.layer->WeightShape(input),
                                                parameters.size());
    if (!stage.weight_shape.empty()) {
      const size_t count = Tensor{.shape = stage.weight_shape}.count();
      const size_t inputs = count / stage.weight_shape[0];
      const float bound = 1 / std::sqrt(static_cast<float>(inputs));
      AppendRandom(count, bound, random, parameters);
      stage.bias_at = AppendRandom(stage.weight_shape[0], bound, random, parameters);
    }
    const size_t outputs = output.count * output.size_of_one();
    RW_ASSIGN_OR_RETURN(stage.y, context.Zeros(outputs));
    RW_ASSIGN_OR_RETURN(stage.dy, context.Zeros(outputs));
    RW_ASSIGN_OR_RETURN(stage.memo, context.job.device().Allocate(outputs));
    input = output;
  }
  if (parameters.empty()) {
    return absl::InvalidArgumentError("a network needs a layer with parameters");
  }
  RW_ASSIGN_OR_RETURN(network.parameters_, context.Upload(parameters));
  RW_ASSIGN_OR_RETURN(network.gradients_, context.Zeros(parameters.size()));
  return network;
}

absl::Status Network::Forward(const float* input, int count) {
  if (count < 0 || count > capacity_) {
    return absl::InvalidArgumentError("the batch is larger than the network was made for");
  }
  input_ = input;
  count_ = count;
  for (size_t i = 0; count > 0 && i < stages_.size(); ++i) {
    RW_RETURN_IF_ERROR(
        stages_[i].named.layer->Forward(*context_->kernels, InputOf(i), MemoryOf(i)));
  }
  return absl::OkStatus();
}

absl::Status Network::Backward() {
  if (count_ == 0) {
    RW_RETURN_IF_ERROR(context_->compute.Fill(gradients_.data(), 0, gradients_.size()));
  }
  // Layers before the first with parameters need no gradient.
  for (size_t i = stages_.size(), bucket_end = parameter_count(); bucket_end > 0;) {
    const Stage& stage = stages_[--i];
    if (count_ > 0) {
      RW_RETURN_IF_ERROR(stage.named.layer->Backward(*context_->kernels, InputOf(i), MemoryOf(i)));
    }
    const size_t ready = bucket_end - stage.weights_at;
    if (ready == 0 || (ready * sizeof(float) < bucket_bytes_ && stage.weights_at > 0)) continue;
    float* bucket = gradients_.data<float>() + stage.weights_at;
    RW_RETURN_IF_ERROR(Order(context_->compute, context_->exchange));
    RW_RETURN_IF_ERROR(context_->job.world().AllReduce(bucket, bucket, ready, DataType::kF32,
                                                       Reduction::kSum, &context_->exchange));
    bucket_end = stage.weights_at;
  }
  return absl::OkStatus();
}

absl::Status Network::AwaitGradients() { return Order(context_->exchange, context_->compute); }

std::vector<Tensor> Network::TensorsIn(float* array, const std::string& prefix) const {
  std::vector<Tensor> tensors;
  for (const Stage& stage : stages_) {
    if (stage.weight_shape.empty()) continue;
    tensors.push_back({absl::StrCat(prefix, stage.named.name, ".weight"), stage.weight_shape,
                       array + stage.weights_at});
    tensors.push_back({absl::StrCat(prefix, stage.named.name, ".bias"),
                       {stage.weight_shape[0]},
                       array + stage.bias_at});
  }
  return tensors;
}

LayerMemory Network::MemoryOf(size_t index) const {
  const Stage& stage = stages_[index];
  const Stage* before = index > 0 ? &stages_[index - 1] : nullptr;
  LayerMemory memory = {.in = {before != nullptr ? before->y.data<float>() : input_},
                        .y = stage.y.data<float>(),
                        .memo = stage.memo.data<uint8_t>(),
                        .dy = stage.dy.data<float>(),
                        .gradients = {stage.weights_at > 0 ? before->dy.data<float>() : nullptr}};
  if (stage.weight_shape.empty()) return memory;
  memory.in.weights = parameters() + stage.weights_at;
  memory.in.bias = parameters() + stage.bias_at;
  memory.gradients.weights = gradients_.data<float>() + stage.weights_at;
  memory.gradients.bias = gradients_.data<float>() + stage.bias_at;
  return memory;
}

Images Network::InputOf(size_t stage) const {
  Images input = stages_[stage].input;
  input.count = count_;
  return input;
}

}  // namespace rankwatch

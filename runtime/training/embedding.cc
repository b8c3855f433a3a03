#include "runtime/training/embedding.h"

#include <algorithm>
#include <numeric>

namespace rankwatch {

absl::StatusOr<Embedding> Embedding::Create(TrainingContext& context, Options options,
                                            Random random) {
  Device& device = context.job.device();
  const size_t width = options.width;
  const size_t lookups = options.most_lookups;
  const size_t shared = std::min<size_t>(lookups, options.rows) * context.job.world_size();
  std::vector<float> values(options.rows * width);
  std::ranges::generate(values, [&] { return random.Within(options.initial_bound); });

  Embedding embedding(context, std::move(options));
  RW_ASSIGN_OR_RETURN(embedding.table_, context.Upload(values));
  RW_ASSIGN_OR_RETURN(embedding.squares_, context.Zeros(values.size()));
  RW_ASSIGN_OR_RETURN(embedding.lookups_, Feed<int32_t>::Create(device, lookups));
  RW_ASSIGN_OR_RETURN(embedding.output_, context.Zeros(lookups * width));
  RW_ASSIGN_OR_RETURN(embedding.output_gradient_, context.Zeros(lookups * width));
  RW_ASSIGN_OR_RETURN(embedding.own_rows_, RowGroups::Create(device, lookups));
  RW_ASSIGN_OR_RETURN(embedding.all_rows_, RowGroups::Create(device, shared));
  RW_ASSIGN_OR_RETURN(embedding.shared_ids_,
                      device.Allocate(shared * sizeof(int32_t), MemoryKind::kHost));
  RW_ASSIGN_OR_RETURN(embedding.shared_gradients_, context.Zeros(shared * width));
  RW_ASSIGN_OR_RETURN(embedding.summed_gradients_, context.Zeros(shared * width));
  return embedding;
}

absl::Status Embedding::Load(std::span<const int32_t> ids) {
  if (ids.size() > options_.most_lookups ||
      std::ranges::any_of(ids, [this](int32_t id) { return id < 0 || id >= options_.rows; })) {
    return absl::InvalidArgumentError(options_.name +
                                      ": there are too many ids, or one is not in the table");
  }
  lookup_count_ = ids.size();
  std::ranges::copy(ids, lookups_.host());
  RW_RETURN_IF_ERROR(lookups_.Send(context_->compute, ids.size()));
  RW_RETURN_IF_ERROR(own_rows_.Plan(context_->compute, ids));

  Communicator& world = context_->job.world();
  auto* shared = shared_ids_.data<int32_t>();
  shared[world.rank()] = static_cast<int32_t>(own_rows_.size());
  RW_RETURN_IF_ERROR(world.AllGather(&shared[world.rank()], shared, 1, DataType::kI32));
  const std::vector<size_t> counts(shared, shared + world.size());
  RW_RETURN_IF_ERROR(
      world.AllGatherUnequal(own_rows_.ids().host(), shared, counts, DataType::kI32));
  floats_by_rank_ = counts;
  for (size_t& count : floats_by_rank_) count *= options_.width;
  return all_rows_.Plan(context_->compute, {shared, std::reduce(counts.begin(), counts.end())});
}

absl::Status Embedding::Forward() {
  return context_->kernels->Run(
      GatherRows{table_.data<float>(), lookups_.device(), output_.data<float>(), options_.width},
      lookup_count_);
}

absl::Status Embedding::Backward() {
  Communicator& world = context_->job.world();
  auto* shared = shared_gradients_.data<float>();
  float* own =
      shared + std::reduce(floats_by_rank_.begin(), floats_by_rank_.begin() + world.rank());
  const bool has_rows = own_rows_.size() > 0;
  if (has_rows) {
    RW_RETURN_IF_ERROR(own_rows_.Sum(*context_->kernels, output_gradient(), options_.width, own));
  }
  RW_RETURN_IF_ERROR(Order(context_->compute, context_->exchange));
  return world.AllGatherUnequal(has_rows ? own : nullptr, shared, floats_by_rank_, DataType::kF32,
                                &context_->exchange);
}

absl::Status Embedding::AwaitGradients() { return Order(context_->exchange, context_->compute); }

absl::Status Embedding::Update(float rate) {
  constexpr float kEpsilon = 1e-10;
  Kernels& kernels = *context_->kernels;
  auto* gradients = summed_gradients_.data<float>();
  RW_RETURN_IF_ERROR(
      all_rows_.Sum(kernels, shared_gradients_.data<float>(), options_.width, gradients));
  return kernels.Run(
      AdaGradRowUpdate{table_.data<float>(), squares_.data<float>(), all_rows_.ids().device(),
                       gradients, options_.width, rate, kEpsilon},
      all_rows_.size());
}

Tensor Embedding::weights() const {
  return {options_.name + ".weight",
          {options_.rows, static_cast<int64_t>(options_.width)},
          table_.data<float>()};
}

Tensor Embedding::optimizer_state() const {
  return {"optimizer.sum." + weights().name, weights().shape, squares_.data<float>()};
}

}  // namespace rankwatch

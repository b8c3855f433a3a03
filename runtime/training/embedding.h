#ifndef RANKWATCH_RUNTIME_TRAINING_EMBEDDING_H_
#define RANKWATCH_RUNTIME_TRAINING_EMBEDDING_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/training/model.h"
#include "runtime/training/row_groups.h"

namespace rankwatch {

// A table of vectors, trained with data parallelism and AdaGrad. The ranks exchange the gradients
// of only those rows that they looked up, and only those are updated, so a step costs the same
// however large the table is. Its functions are the phases of a Model, and all ranks must call
// them.
class Embedding {
 public:
  struct Options {
    std::string name;  // Its tensor is NAME.weight.
    int rows;
    size_t width;
    size_t most_lookups;  // On one rank, in one step.
    float initial_bound;
  };

  static absl::StatusOr<Embedding> Create(TrainingContext& context, Options options, Random random);

  // Takes the rows to look up, and learns those of the other ranks.
  absl::Status Load(std::span<const int32_t> ids);

  // The two matrices have a row for each of those ids.
  absl::Status Forward();
  const float* output() const { return output_.data<float>(); }
  float* output_gradient() const { return output_gradient_.data<float>(); }

  absl::Status Backward();
  absl::Status AwaitGradients();
  absl::Status Update(float rate);

  Tensor weights() const;
  Tensor optimizer_state() const;

 private:
  Embedding(TrainingContext& context, Options options)
      : context_(&context), options_(std::move(options)) {}

  TrainingContext* context_;
  Options options_;
  Buffer table_;
  Buffer squares_;
  Feed<int32_t> lookups_;
  size_t lookup_count_ = 0;
  Buffer output_;
  Buffer output_gradient_;
  // Gradients are summed by row twice: over this rank's lookups, and then over the ranks.
  RowGroups own_rows_;
  RowGroups all_rows_;
  Buffer shared_ids_;  // In host memory.
  std::vector<size_t> floats_by_rank_;
  Buffer shared_gradients_;
  Buffer summed_gradients_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_EMBEDDING_H_

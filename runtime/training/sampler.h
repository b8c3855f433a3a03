#ifndef RANKWATCH_RUNTIME_TRAINING_SAMPLER_H_
#define RANKWATCH_RUNTIME_TRAINING_SAMPLER_H_

#include <cstdint>
#include <vector>

namespace rankwatch {

// Deals out a data set in batches, each sample once in an epoch, in a new order for each. The
// batches depend on the seed alone, and not on the number of ranks that share them.
class Sampler {
 public:
  // All that resuming needs.
  struct State {
    int64_t seed = 0;
    int64_t epoch = 0;
    int64_t position = 0;
  };

  struct Shard {
    std::vector<int64_t> samples;  // Empty if the batch has fewer samples than there are ranks.
    int batch_size = 0;            // Over all ranks. The last batch of an epoch may be short.
  };

  // `size` and `batch_size` are at least 1.
  Sampler(int64_t size, int batch_size, State state)
      : size_(size), batch_size_(batch_size), state_(state) {}

  // This rank's part of the next batch.
  Shard Next(int rank, int ranks);

  const State& state() const { return state_; }

  static int LargestShard(int batch_size, int ranks) { return (batch_size + ranks - 1) / ranks; }

 private:
  int64_t SampleAt(int64_t position) const;

  int64_t size_;
  int batch_size_;
  State state_;
};

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_TRAINING_SAMPLER_H_

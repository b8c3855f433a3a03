// A toy trainer with a real bug, for the demo: on its first attempt, one rank's loader thread meets
// a word that has no row in the embedding table.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "progress/step.h"

namespace {

constexpr int64_t kWords = 1000;
constexpr int kSteps = 150;

struct Row {
  float weight = 1;
  float squared_gradients = 0;
};

class Embedding {
 public:
  Embedding() {
    for (int64_t word = 0; word < kWords; ++word) rows_[word] = std::make_unique<Row>();
  }

  // One step of AdaGrad towards zero. Returns the loss.
  [[gnu::noinline]] float UpdateRow(int64_t word) {
    Row& row = *rows_[word];  // The bug: null for a word that is not in the table.
    const float gradient = 2 * row.weight;
    row.squared_gradients += gradient * gradient;
    row.weight -= 0.2F * gradient / std::sqrt(row.squared_gradients);
    return row.weight * row.weight;
  }

 private:
  std::unordered_map<int64_t, std::unique_ptr<Row>> rows_;
};

[[gnu::noinline]] void ForEachWord(const std::vector<int64_t>& batch,
                                   const std::function<void(int64_t)>& visit) {
  for (const int64_t word : batch) visit(word);
}

class Trainer {
 public:
  [[gnu::noinline]] float Step(const std::vector<int64_t>& batch) {
    float loss = 0;
    ForEachWord(batch, [&](int64_t word) { loss += embedding_.UpdateRow(word); });
    return loss / static_cast<float>(batch.size());
  }

 private:
  Embedding embedding_;
};

int ReadVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? 0 : std::stoi(value);
}

void Train(int rank, bool has_bad_word) {
  pthread_setname_np(pthread_self(), "loader-1");
  Trainer trainer;
  for (int step = 1; step <= kSteps; ++step) {
    rankwatch::ReportStep(step);
    std::vector<int64_t> batch(100);
    std::iota(batch.begin(), batch.end(), int64_t{step} * 100 % kWords);
    if (has_bad_word && step == 101) batch.push_back(kWords);
    const float loss = trainer.Step(batch);
    if (rank == 0 && step % 50 == 0) std::printf("step %d  loss %.4f\n", step, loss);
    std::fflush(stdout);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));  // Stands in for the real work.
  }
}

}  // namespace

int main() {
  const int rank = ReadVariable("RANK");
  std::thread(Train, rank, rank == 2 && ReadVariable("TORCHELASTIC_RESTART_COUNT") == 0).join();
}

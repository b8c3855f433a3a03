// Runs each layer, the loss and the optimizers on random numbers, and writes the inputs and the
// results to the safetensors file in its argument, for PyTorch to check.

#include <deque>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "runtime/training/embedding.h"
#include "runtime/training/optimizer.h"
#include "runtime/training/safetensors.h"

namespace rankwatch {
namespace {

class Cases {
 public:
  explicit Cases(TrainingContext& context) : context_(context) {}

  // Three steps on two shapes of batch. The sizes are odd, to reach every edge.
  absl::Status RunNetwork(const std::string& name, Optimizer::Method method) {
    const std::vector<Network::NamedLayer> layers = {{"0", ConvolutionLayer(5, 3, 1)},
                                                     {"", ReluLayer()},
                                                     {"", MaxPoolLayer(2)},
                                                     {"3", ConvolutionLayer(19, 2, 0)},
                                                     {"", MaxPoolLayer(3)},
                                                     {"", FlattenLayer()},
                                                     {"6", LinearLayer(33)},
                                                     {"", ReluLayer()},
                                                     {"8", LinearLayer(7)}};
    RW_ASSIGN_OR_RETURN(Network network,
                        Network::Create(context_, {5, 1, 17, 15}, layers, Random(1), 64));
    RW_ASSIGN_OR_RETURN(const Optimizer optimizer, Optimizer::Create(context_, network, method));
    for (int step = 0; step < 3; ++step) {
      const std::string prefix = absl::StrCat(name, ".", step, ".");
      const int count = step == 1 ? 2 : 5;
      Keep(network.TensorsIn(network.parameters(), prefix + "before."));
      float* images = RandomFloats(prefix + "images", {count, 1, 17, 15});
      float* losses = RandomFloats(prefix + "losses", {count});
      RW_RETURN_IF_ERROR(network.Forward(images, count));
      RW_RETURN_IF_ERROR(context_.kernels->Run(
          SoftmaxCrossEntropy{network.output(), RandomIds(prefix + "labels", count, 7), losses,
                              network.output_gradient(), 7, 1.0F / static_cast<float>(count)},
          count));
      RW_RETURN_IF_ERROR(network.Backward());
      RW_RETURN_IF_ERROR(network.AwaitGradients());
      RW_RETURN_IF_ERROR(optimizer.Update(*context_.kernels, network, step, 0.01));
      Keep({{prefix + "logits", {count, 7}, const_cast<float*>(network.output())},
            {prefix + "losses", {count}, losses}});
      Keep(network.TensorsIn(const_cast<float*>(network.gradients()), prefix + "gradient."));
      Keep(network.TensorsIn(network.parameters(), prefix + "after."));
    }
    return absl::OkStatus();
  }

  // Six samples choose among four rows each, of a table so small that many are looked up twice.
  absl::Status RunEmbedding() {
    RW_ASSIGN_OR_RETURN(Embedding table,
                        Embedding::Create(context_, {"table", 29, 11, 24, 1}, Random(2)));
    Keep({{"embedding.initial", {29, 11}, table.weights().data}});
    for (int step = 0; step < 3; ++step) {
      const std::string prefix = absl::StrCat("embedding.", step, ".");
      float* queries = RandomFloats(prefix + "queries", {6, 11});
      float* dqueries = RandomFloats(prefix + "dqueries", {6, 11});
      float* scores = RandomFloats(prefix + "scores", {6, 4});
      float* dscores = RandomFloats(prefix + "dscores", {6, 4});
      float* losses = RandomFloats(prefix + "losses", {6});
      Kernels& kernels = *context_.kernels;
      RW_RETURN_IF_ERROR(table.Load({RandomIds(prefix + "ids", 24, 29), 24}));
      RW_RETURN_IF_ERROR(table.Forward());
      RW_RETURN_IF_ERROR(kernels.Run(ScoreForward{queries, table.output(), scores, 4, 11}, 24));
      RW_RETURN_IF_ERROR(
          kernels.Run(SoftmaxCrossEntropy{scores, nullptr, losses, dscores, 4, 1.0F / 6}, 6));
      RW_RETURN_IF_ERROR(kernels.Run(
          ScoreBackward{queries, table.output(), dscores, dqueries, table.output_gradient(), 4, 11},
          6));
      RW_RETURN_IF_ERROR(table.Backward());
      RW_RETURN_IF_ERROR(table.AwaitGradients());
      RW_RETURN_IF_ERROR(table.Update(0.1));
      Keep({{prefix + "losses", {6}, losses},
            {prefix + "dqueries", {6, 11}, dqueries},
            {prefix + "after", {29, 11}, table.weights().data}});
    }
    return absl::OkStatus();
  }

  const TensorFile& file() const { return file_; }

 private:
  void Keep(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      std::string& bytes = bytes_.emplace_back(tensor.bytes(), '\0');
      CHECK_OK(context_.compute.Copy(bytes.data(), tensor.data, bytes.size()));
      CHECK_OK(context_.compute.Synchronize());
      file_.tensors[tensor.name] = {"F32", tensor.shape, bytes};
    }
  }

  float* RandomFloats(const std::string& name, const std::vector<int64_t>& shape) {
    std::vector<float> values(Tensor{.shape = shape}.count());
    for (float& value : values) value = random_.Within(2);
    auto* data = buffers_.emplace_back(*context_.Upload(values)).data<float>();
    Keep({{name, shape, data}});
    return data;
  }

  const int32_t* RandomIds(const std::string& name, int count, int limit) {
    auto* ids = buffers_
                    .emplace_back(
                        *context_.job.device().Allocate(count * sizeof(int32_t), MemoryKind::kHost))
                    .data<int32_t>();
    for (int i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(random_.Below(limit));
    file_.tensors[name] = {
        "I32", {count}, {reinterpret_cast<const char*>(ids), count * sizeof(int32_t)}};
    return ids;
  }

  TrainingContext& context_;
  Random random_{3};
  std::vector<Buffer> buffers_;
  std::deque<std::string> bytes_;
  TensorFile file_;
};

}  // namespace
}  // namespace rankwatch

int main(int, char** argv) {
  using namespace rankwatch;  // NOLINT(google-build-using-namespace)
  const std::unique_ptr<Job> job = Job::Join().value();
  TrainingContext context = TrainingContext::Create(*job).value();
  Cases cases(context);
  CHECK_OK(cases.RunNetwork("sgd", Sgd{.momentum = 0.8, .decay = 0.1}));
  CHECK_OK(cases.RunNetwork("adamw", AdamW{.decay = 0.5}));
  CHECK_OK(cases.RunEmbedding());
  CHECK_OK(WriteTensorFile(argv[1], cases.file()));
}

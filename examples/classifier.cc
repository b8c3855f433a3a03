// The least that the training library needs: one linear layer learns on which side of a line a
// point lies. It saves checkpoints, and resumes from them.
//
//   rankwatch run -n 2 --max-restarts 3 bazel-bin/examples/classifier

#include <rankwatch/runtime/training/optimizer.h>
#include <rankwatch/runtime/training/trainer.h>

#include <cmath>
#include <iostream>

namespace rw = rankwatch;

constexpr int kBatchSize = 64;

class Classifier : public rw::Model {
 public:
  Classifier(rw::TrainingContext& context, rw::Network& network, rw::Optimizer& optimizer,
             rw::Feed<float>& points, rw::Feed<int32_t>& sides)
      : context_(context),
        network_(network),
        optimizer_(optimizer),
        points_(points),
        sides_(sides) {}

  std::map<std::string, std::string> metadata() const override { return {{"model", "line"}}; }
  std::vector<rw::Tensor> weights() const override {
    return network_.TensorsIn(network_.parameters());
  }
  std::vector<rw::Tensor> optimizer_state() const override { return optimizer_.StateFor(network_); }
  int64_t sample_count() const override { return 4096; }

  absl::Status Load(const rw::Sampler::Shard& shard, rw::Random) override {
    count_ = shard.samples.size();
    for (size_t i = 0; i < count_; ++i) {
      const auto angle = static_cast<float>(shard.samples[i]);
      float* point = points_.host() + 2 * i;
      point[0] = std::cos(angle);
      point[1] = std::sin(angle);
      sides_.host()[i] = point[0] > point[1] ? 1 : 0;
    }
    RW_RETURN_IF_ERROR(points_.Send(context_.compute, 2 * count_));
    return sides_.Send(context_.compute, count_);
  }

  absl::Status Forward(float* losses) override {
    RW_RETURN_IF_ERROR(network_.Forward(points_.device(), static_cast<int>(count_)));
    return context_.kernels->Run(
        rw::SoftmaxCrossEntropy{network_.output(), sides_.device(), losses,
                                network_.output_gradient(), 2, 1.0F / kBatchSize},
        count_);
  }

  absl::Status Backward() override { return network_.Backward(); }
  absl::Status AwaitGradients() override { return network_.AwaitGradients(); }
  absl::Status Update(int64_t step) override {
    return optimizer_.Update(*context_.kernels, network_, step, 0.1F);
  }

 private:
  rw::TrainingContext& context_;
  rw::Network& network_;
  rw::Optimizer& optimizer_;
  rw::Feed<float>& points_;
  rw::Feed<int32_t>& sides_;
  size_t count_ = 0;
};

absl::Status Train(rw::Job& job) {
  RW_ASSIGN_OR_RETURN(auto context, rw::TrainingContext::Create(job));
  RW_ASSIGN_OR_RETURN(auto network,
                      rw::Network::Create(context, {kBatchSize, 2, 1, 1},
                                          {{"line", rw::LinearLayer(2)}}, rw::Random(1)));
  RW_ASSIGN_OR_RETURN(auto optimizer, rw::Optimizer::Create(context, network, rw::Sgd()));
  RW_ASSIGN_OR_RETURN(auto points, rw::Feed<float>::Create(job.device(), size_t{2} * kBatchSize));
  RW_ASSIGN_OR_RETURN(auto sides, rw::Feed<int32_t>::Create(job.device(), kBatchSize));
  Classifier model(context, network, optimizer, points, sides);
  rw::TrainOptions options;
  options.steps = 200;
  options.batch_size = kBatchSize;
  options.checkpoint_folder = "checkpoints";
  return rw::Train(job, model, options).status();
}

absl::Status Run() {
  RW_ASSIGN_OR_RETURN(const std::unique_ptr<rw::Job> job, rw::Job::Join());
  RW_RETURN_IF_ERROR(Train(*job));
  return job->Leave();
}

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

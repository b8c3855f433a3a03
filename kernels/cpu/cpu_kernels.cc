#include "kernels/cpu/cpu_kernels.h"

#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/dnnl_plans.h"
#include "kernels/cpu/loops.h"

namespace rankwatch {
namespace {

// Used on the stream's thread alone, since oneDNN ties a primitive's scratch memory to its thread.
struct Library {
  template <typename Shape, typename Plan>
  Plan& PlanFor(const Shape& shape, std::map<Shape, Plan>& plans) {
    return plans.try_emplace(shape, engine, shape).first->second;
  }

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<Convolution, ConvolutionPlan> convolutions;
  std::map<MaxPooling, PoolingPlan> poolings;
};

class CpuKernels final : public Kernels {
 public:
  CpuKernels(std::shared_ptr<Halt> halt, Stream& stream)
      : halt_(std::move(halt)), stream_(stream) {}

  bool channels_last() const override { return true; }

  absl::Status Forward(const Convolution& shape, Operands<const float> in, float* y) override {
    return Queue([=](Library& library) {
      library.PlanFor(shape, library.convolutions).Forward(library.stream, in, y);
    });
  }

  absl::Status Backward(const Convolution& shape, Operands<const float> in, const float* dy,
                        Operands<float> gradients) override {
    return Queue([=](Library& library) {
      library.PlanFor(shape, library.convolutions).Backward(library.stream, in, dy, gradients);
    });
  }

  absl::Status Forward(const MaxPooling& shape, const float* x, float* y, uint8_t* memo) override {
    return Queue([=](Library& library) {
      library.PlanFor(shape, library.poolings).Forward(library.stream, x, y, memo);
    });
  }

  absl::Status Backward(const MaxPooling& shape, const float*, const float*, const uint8_t* memo,
                        const float* dy, float* dx) override {
    return Queue([=](Library& library) {
      library.PlanFor(shape, library.poolings).Backward(library.stream, memo, dy, dx);
    });
  }

  absl::Status Run(const AnyFunctor& functor, size_t count) override {
    return stream_.Enqueue([=] { RunLoops(functor, count); });
  }

 private:
  absl::Status Multiply(const Product& p) override {
    return Queue([=](Library&) {
      dnnl::error::wrap_c_api(
          dnnl_sgemm(p.transpose_a ? 'T' : 'N', p.transpose_b ? 'T' : 'N', p.m, p.n, p.k, 1, p.a,
                     p.a_stride(), p.b, p.b_stride(), p.keep, p.c, p.n),
          "could not multiply matrices");
    });
  }

  template <typename Work>
  absl::Status Queue(Work work) {
    return stream_.Enqueue([halt = halt_, work] {
      try {
        // One for each stream, and destroyed on its thread.
        thread_local Library library;
        work(library);
        library.stream.wait();
      } catch (const dnnl::error& error) {
        halt->Raise(FailureKind::kProgram, absl::StrCat("oneDNN ", error.what())).IgnoreError();
      }
    });
  }

  const std::shared_ptr<Halt> halt_;
  Stream& stream_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> NewCpuKernels(Device& device, Stream& stream) {
  return std::make_unique<CpuKernels>(device.halt(), stream);
}

}  // namespace rankwatch

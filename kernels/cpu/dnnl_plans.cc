#include "kernels/cpu/dnnl_plans.h"

namespace rankwatch {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

constexpr memory::data_type kFloat = memory::data_type::f32;

memory::desc Describe(const Images& images) {
  return {{images.count, images.channels, images.height, images.width}, kFloat, Tag::nhwc};
}

memory Wrap(const memory::desc& description, const dnnl::engine& engine, const void* data) {
  return {description, engine, const_cast<void*>(data)};
}

dnnl::primitive_attr Deterministic() {
  dnnl::primitive_attr attributes;
  attributes.set_deterministic(true);
  return attributes;
}

}  // namespace

ConvolutionPlan::ConvolutionPlan(const dnnl::engine& engine, const Convolution& shape)
    : engine_(engine),
      x_(Describe(shape.input)),
      y_(Describe(shape.output())),
      weights_({shape.filters, shape.input.channels, shape.size, shape.size}, kFloat, Tag::oihw),
      bias_({shape.filters}, kFloat, Tag::x) {
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const memory::desc any(weights_.get_dims(), kFloat, Tag::any);
  const memory::dims strides = {1, 1};
  const memory::dims padding = {shape.padding, shape.padding};
  const dnnl::convolution_forward::primitive_desc forward(engine, dnnl::prop_kind::forward_training,
                                                          kDirect, x_, any, bias_, y_, strides,
                                                          padding, padding, Deterministic());
  const dnnl::convolution_backward_data::primitive_desc data(
      engine, kDirect, x_, any, y_, strides, padding, padding, forward, Deterministic());
  const dnnl::convolution_backward_weights::primitive_desc weights(
      engine, kDirect, x_, any, bias_, y_, strides, padding, padding, forward, Deterministic());
  forward_ = dnnl::convolution_forward(forward);
  backward_data_ = dnnl::convolution_backward_data(data);
  backward_weights_ = dnnl::convolution_backward_weights(weights);
  const auto reorder = [&](const memory::desc& from, const memory::desc& to) {
    return dnnl::reorder(dnnl::reorder::primitive_desc(engine, from, engine, to));
  };
  for_forward_ = {{forward.weights_desc(), engine}, reorder(weights_, forward.weights_desc())};
  for_backward_ = {{data.weights_desc(), engine}, reorder(weights_, data.weights_desc())};
  gradient_ = {{weights.diff_weights_desc(), engine},
               reorder(weights.diff_weights_desc(), weights_)};
}

void ConvolutionPlan::Forward(dnnl::stream& stream, Operands<const float> in, float* y) {
  memory weights = Wrap(weights_, engine_, in.weights);
  for_forward_.reorder.execute(stream, weights, for_forward_.memory);
  forward_.execute(stream, {{DNNL_ARG_SRC, Wrap(x_, engine_, in.x)},
                            {DNNL_ARG_WEIGHTS, for_forward_.memory},
                            {DNNL_ARG_BIAS, Wrap(bias_, engine_, in.bias)},
                            {DNNL_ARG_DST, Wrap(y_, engine_, y)}});
}

void ConvolutionPlan::Backward(dnnl::stream& stream, Operands<const float> in, const float* dy,
                               Operands<float> gradients) {
  backward_weights_.execute(stream, {{DNNL_ARG_SRC, Wrap(x_, engine_, in.x)},
                                     {DNNL_ARG_DIFF_DST, Wrap(y_, engine_, dy)},
                                     {DNNL_ARG_DIFF_WEIGHTS, gradient_.memory},
                                     {DNNL_ARG_DIFF_BIAS, Wrap(bias_, engine_, gradients.bias)}});
  memory plain = Wrap(weights_, engine_, gradients.weights);
  gradient_.reorder.execute(stream, gradient_.memory, plain);
  if (gradients.x == nullptr) return;
  plain = Wrap(weights_, engine_, in.weights);
  for_backward_.reorder.execute(stream, plain, for_backward_.memory);
  backward_data_.execute(stream, {{DNNL_ARG_DIFF_DST, Wrap(y_, engine_, dy)},
                                  {DNNL_ARG_WEIGHTS, for_backward_.memory},
                                  {DNNL_ARG_DIFF_SRC, Wrap(x_, engine_, gradients.x)}});
}

PoolingPlan::PoolingPlan(const dnnl::engine& engine, const MaxPooling& shape)
    : engine_(engine), x_(Describe(shape.input)), y_(Describe(shape.output())) {
  constexpr auto kMax = dnnl::algorithm::pooling_max;
  const memory::dims window = {shape.size, shape.size};
  const memory::dims none = {0, 0};
  const dnnl::pooling_forward::primitive_desc forward(
      engine, dnnl::prop_kind::forward_training, kMax, x_, y_, window, window, none, none, none);
  memo_ = forward.workspace_desc();
  if (memo_.get_size() > y_.get_size() / sizeof(float)) {
    throw dnnl::error(dnnl_unimplemented, "the pooling window is too large");
  }
  forward_ = dnnl::pooling_forward(forward);
  backward_ =
      dnnl::pooling_backward({engine, kMax, x_, y_, window, window, none, none, none, forward});
}

void PoolingPlan::Forward(dnnl::stream& stream, const float* x, float* y, uint8_t* memo) const {
  forward_.execute(stream, {{DNNL_ARG_SRC, Wrap(x_, engine_, x)},
                            {DNNL_ARG_DST, Wrap(y_, engine_, y)},
                            {DNNL_ARG_WORKSPACE, Wrap(memo_, engine_, memo)}});
}

void PoolingPlan::Backward(dnnl::stream& stream, const uint8_t* memo, const float* dy,
                           float* dx) const {
  backward_.execute(stream, {{DNNL_ARG_DIFF_DST, Wrap(y_, engine_, dy)},
                             {DNNL_ARG_WORKSPACE, Wrap(memo_, engine_, memo)},
                             {DNNL_ARG_DIFF_SRC, Wrap(x_, engine_, dx)}});
}

}  // namespace rankwatch

#include "kernels/cuda/cudnn_plans.h"

#include <algorithm>

namespace rankwatch {
namespace {

constexpr int kMostAlgorithms = 16;
// A fixed limit, since a choice that depended on the free memory would differ between runs.
constexpr size_t kWorkspaceLimit = size_t{256} << 20;

cudnnTensorDescriptor_t Describe(CudaCalls& calls, const Images& images) {
  cudnnTensorDescriptor_t tensor =
      calls.Make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  calls(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, images.count,
                                   images.channels, images.height, images.width));
  return tensor;
}

// The three passes have functions of one form: `rank` lists the algorithms, the fastest first, and
// `measure` gives the workspace that one needs. Both take the same descriptors.
template <typename Candidate, typename Algorithm, typename... Descriptors>
void Choose(CudaCalls& calls, auto rank, auto measure, Algorithm& chosen, size_t& workspace_bytes,
            Descriptors... descriptors) {
  Candidate candidates[kMostAlgorithms] = {};
  int count = 0;
  if (!calls(rank(descriptors..., kMostAlgorithms, &count, candidates))) return;
  for (int i = 0; i < count; ++i) {
    const Candidate& candidate = candidates[i];
    size_t bytes = 0;
    if (candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC &&
        measure(descriptors..., candidate.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
        bytes <= kWorkspaceLimit) {
      chosen = candidate.algo;
      workspace_bytes = std::max(workspace_bytes, bytes);
      return;
    }
  }
  calls(CUDNN_STATUS_NOT_SUPPORTED);
}

}  // namespace

CudnnConvolution::CudnnConvolution(CudaCalls& calls, cudnnHandle_t handle, const Convolution& shape)
    : x(Describe(calls, shape.input)),
      y(Describe(calls, shape.output())),
      bias(Describe(calls, {1, shape.filters, 1, 1})),
      weights(calls.Make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
      convolution(calls.Make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)) {
  calls(cudnnSetFilter4dDescriptor(weights, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, shape.filters,
                                   shape.input.channels, shape.size, shape.size));
  calls(cudnnSetConvolution2dDescriptor(convolution, shape.padding, shape.padding, 1, 1, 1, 1,
                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  // The default would round to TF32.
  if (!calls(cudnnSetConvolutionMathType(convolution, CUDNN_FMA_MATH))) return;
  Choose<cudnnConvolutionFwdAlgoPerf_t>(calls, cudnnGetConvolutionForwardAlgorithm_v7,
                                        cudnnGetConvolutionForwardWorkspaceSize, forward,
                                        workspace_bytes, handle, x, weights, convolution, y);
  Choose<cudnnConvolutionBwdDataAlgoPerf_t>(calls, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                            cudnnGetConvolutionBackwardDataWorkspaceSize,
                                            backward_data, workspace_bytes, handle, weights, y,
                                            convolution, x);
  Choose<cudnnConvolutionBwdFilterAlgoPerf_t>(calls, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                              cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                              backward_weights, workspace_bytes, handle, x, y,
                                              convolution, weights);
}

CudnnPooling::CudnnPooling(CudaCalls& calls, cudnnHandle_t, const MaxPooling& shape)
    : x(Describe(calls, shape.input)),
      y(Describe(calls, shape.output())),
      pooling(calls.Make(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor)) {
  calls(cudnnSetPooling2dDescriptor(pooling, CUDNN_POOLING_MAX_DETERMINISTIC, CUDNN_PROPAGATE_NAN,
                                    shape.size, shape.size, 0, 0, shape.size, shape.size));
}

}  // namespace rankwatch

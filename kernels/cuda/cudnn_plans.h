// cuDNN's descriptors and algorithms for one shape each. They last until the context is closed.

#ifndef RANKWATCH_KERNELS_CUDA_CUDNN_PLANS_H_
#define RANKWATCH_KERNELS_CUDA_CUDNN_PLANS_H_

#include <cudnn.h>

#include <cstddef>

#include "kernels/cuda/cuda_calls.h"
#include "kernels/kernels.h"

namespace rankwatch {

struct CudnnConvolution {
  // Picks the fastest algorithms that are deterministic and keep the precision of f32.
  CudnnConvolution(CudaCalls& calls, cudnnHandle_t handle, const Convolution& shape);

  cudnnTensorDescriptor_t x;
  cudnnTensorDescriptor_t y;
  cudnnTensorDescriptor_t bias;
  cudnnFilterDescriptor_t weights;
  cudnnConvolutionDescriptor_t convolution;
  cudnnConvolutionFwdAlgo_t forward = {};
  cudnnConvolutionBwdDataAlgo_t backward_data = {};
  cudnnConvolutionBwdFilterAlgo_t backward_weights = {};
  size_t workspace_bytes = 0;  // For the neediest of the three.
};

struct CudnnPooling {
  CudnnPooling(CudaCalls& calls, cudnnHandle_t handle, const MaxPooling& shape);

  cudnnTensorDescriptor_t x;
  cudnnTensorDescriptor_t y;
  cudnnPoolingDescriptor_t pooling;
};

}  // namespace rankwatch

#endif  // RANKWATCH_KERNELS_CUDA_CUDNN_PLANS_H_

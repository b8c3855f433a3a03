#include "kernels/cuda/cuda_calls.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace rankwatch {

absl::Status CudaCalls::Run(CudaContext& context, std::string_view what,
                            absl::FunctionRef<void(CudaCalls&)> body) {
  Halt& halt = *context.halt();
  if (halt.raised()) return halt.Unless();
  CudaCalls calls;
  absl::Status status = context.Run(what, [&] {
    body(calls);
    for (std::function<void()>& release : calls.releases_) context.AtClose(std::move(release));
    // A library's error often hides one of CUDA's, which says more.
    return calls.error_.empty() ? cudaSuccess : cudaGetLastError();
  });
  if (!calls.error_.empty()) {
    status =
        halt.Raise(FailureKind::kGpuError, absl::StrCat(calls.error_, " (seen while ", what, ")"));
  }
  return halt.Unless(status);
}

bool CudaCalls::operator()(cudaError_t error) {
  return Note(error == cudaSuccess, cudaGetErrorString(error));
}

bool CudaCalls::operator()(cudnnStatus_t status) {
  return Note(status == CUDNN_STATUS_SUCCESS, cudnnGetErrorString(status));
}

bool CudaCalls::operator()(cublasStatus_t status) {
  return Note(status == CUBLAS_STATUS_SUCCESS, cublasGetStatusName(status));
}

bool CudaCalls::Note(bool ok, const char* words) {
  if (!ok && error_.empty()) error_ = words;
  return error_.empty();
}

}  // namespace rankwatch

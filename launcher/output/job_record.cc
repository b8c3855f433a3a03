#include "launcher/output/job_record.h"

#include <algorithm>
#include <random>

#include "base/files.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "report/json_report.h"
#include "report/redactor.h"
#include "report/secret_prints.h"

namespace rankwatch {
namespace {

// A secret can have any name, so values are kept only where they are known to matter.
bool BearsOnTraining(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {
      "CUBLAS_",    "CUDA_",      "CUDNN_",  "DNNL_",     "FI_",     "FLAGS_", "GLOG_",  "GLOO_",
      "JAX_",       "KMP_",       "LD_",     "MALLOC_",   "MASTER_", "MKL_",   "NCCL_",  "NVIDIA_",
      "OMP_",       "OMPI_COMM_", "ONEDNN_", "OPENBLAS_", "PADDLE_", "PET_",   "PYTHON", "PYTORCH_",
      "RANKWATCH_", "SLURM_",     "TF_",     "TORCH",     "TRITON_", "UCC_",   "UCX_",   "XLA_"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

absl::Status StoreJson(const std::filesystem::path& path,
                       const google::protobuf::Message& message) {
  RW_ASSIGN_OR_RETURN(const std::string json, RenderJson(message));
  return WriteFileAtomically(path, json);
}

}  // namespace

absl::Status StoreJobRecord(const std::filesystem::path& run_folder, const Environment& environment,
                            const std::vector<std::string>& command) {
  const Redactor redactor(environment, command);
  proto::JobRecord record;
  for (std::string& word : redactor.RedactedCommand()) record.add_command(std::move(word));
  for (const auto& [name, value] : environment) {
    if (BearsOnTraining(name) && !IsSecretName(name)) {
      (*record.mutable_variables())[ToValidUtf8(name)] = redactor.Redact(ToValidUtf8(value));
    } else {
      record.add_other_variables(ToValidUtf8(name));
    }
  }
  std::random_device random;
  const uint64_t salt = uint64_t{random()} << 32 | random();
  RW_RETURN_IF_ERROR(
      StoreJson(run_folder / kSecretPrintsName, TakeSecretPrints(redactor.secrets(), salt)));
  return StoreJson(run_folder / kJobRecordName, record);
}

}  // namespace rankwatch

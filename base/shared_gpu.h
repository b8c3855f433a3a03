#ifndef RANKWATCH_BASE_SHARED_GPU_H_
#define RANKWATCH_BASE_SHARED_GPU_H_

#include <utility>

namespace rankwatch {

// NCCL refuses two ranks on one GPU, unless each has an NCCL_HOSTID of its own. These keep it from
// then trying the paths that only separate GPUs or hosts have.
inline constexpr std::pair<const char*, const char*> kSharedGpuVariables[] = {
    {"NCCL_NET", "Socket"},    {"NCCL_IB_DISABLE", "1"}, {"NCCL_MNNVL_ENABLE", "0"},
    {"NCCL_NVLS_ENABLE", "0"}, {"NCCL_RAS_ENABLE", "0"},
};

}  // namespace rankwatch

#endif  // RANKWATCH_BASE_SHARED_GPU_H_

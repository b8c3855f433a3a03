#include "kernels/cpu/cpu_kernels.h"
#include "runtime/plugins/plugin.h"

const rankwatch::Plugin* RankwatchPlugin1() {
  static constexpr rankwatch::Plugin kPlugin = {.new_kernels = rankwatch::NewCpuKernels};
  return &kPlugin;
}

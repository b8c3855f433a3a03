// A simulated NVML with two GPUs, the second nearly full. It knows only what the launcher asks.

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kSuccess = 0;
constexpr int kUninitialized = 1;
constexpr int kInvalidArgument = 2;
constexpr uint64_t kGibibyte = uint64_t{1} << 30;

struct Device {
  int index;
  uint64_t used;
};
Device devices[] = {{0, kGibibyte}, {1, 79 * kGibibyte}};
int status = kUninitialized;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML's names.
extern "C" {

int nvmlInit_v2() {
  while (std::getenv("SIMULATED_NVML_HANGS") != nullptr) pause();
  return status = kSuccess;
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  std::snprintf(text, size, "999.1");
  return status;
}

int nvmlSystemGetCudaDriverVersion(int* version) {
  *version = 13000;
  return status;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 2;
  return status;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  if (index >= 2) return kInvalidArgument;
  *device = &devices[index];
  return status;
}

int nvmlDeviceGetName(void*, char* text, unsigned size) {
  std::snprintf(text, size, "Simulated GPU");
  return status;
}

int nvmlDeviceGetUUID(void* device, char* text, unsigned size) {
  std::snprintf(text, size, "GPU-simulated-%d", static_cast<Device*>(device)->index);
  return status;
}

int nvmlDeviceGetMemoryInfo(void* device, uint64_t* total_free_used) {
  total_free_used[0] = 80 * kGibibyte;
  total_free_used[2] = static_cast<Device*>(device)->used;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return status;
}
}
// NOLINTEND(readability-identifier-naming)

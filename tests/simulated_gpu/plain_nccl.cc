// An NCCL program that knows nothing of rankwatch: one all-reduce per step, each waited for.
//
//   plain_nccl STEPS [sleep|differ RANK STEP]
//
// At STEP, counted from 1, that rank sleeps for ever, or broadcasts instead; all ranks then hang.
// It prints "ready" once it is connected and "finished" at the end. The id goes through a file in
// the current folder, named after MASTER_PORT. Each rank needs a GPU: see SIMULATED_GPUS.

#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

constexpr size_t kCount = 1024;

void Check(int result, const char* what) {
  if (result == 0) return;
  std::fprintf(stderr, "%s failed with %d\n", what, result);
  std::exit(1);
}

int Variable(const char* name) {
  const char* value = std::getenv(name);
  Check(value == nullptr ? 1 : 0, name);
  return std::stoi(value);
}

void Settle(ncclResult_t result, const ncclComm_t& communicator, const char* what) {
  while (result == ncclInProgress) {
    usleep(100);
    ncclCommGetAsyncError(communicator, &result);
  }
  Check(result, what);
}

ncclUniqueId ShareId(int rank) {
  const std::string path = "nccl-id-" + std::to_string(Variable("MASTER_PORT"));
  ncclUniqueId id;
  if (rank == 0) {
    Check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    std::ofstream(path).write(id.internal, sizeof(id.internal));
  }
  for (int waited_ms = 0; !std::ifstream(path).read(id.internal, sizeof(id.internal));
       ++waited_ms) {
    Check(waited_ms > 60000 ? 1 : 0, "waiting for the id");
    usleep(1000);
  }
  return id;
}

[[gnu::noinline]] void SleepForEver() {
  while (true) sleep(1000);
}

}  // namespace

int main(int argc, char** argv) {
  Check(argc == 2 || argc == 5 ? 0 : 1, "parsing the arguments");
  const int rank = Variable("RANK");
  const int size = Variable("WORLD_SIZE");
  const std::string fault = argc == 5 && std::stoi(argv[3]) == rank ? argv[2] : "";
  Check(cudaSetDevice(Variable("LOCAL_RANK")), "cudaSetDevice");
  cudaStream_t stream = nullptr;
  void* data = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  Check(cudaMalloc(&data, kCount * size * sizeof(float)), "cudaMalloc");
  Check(cudaMemsetAsync(data, 0, kCount * sizeof(float), stream), "cudaMemsetAsync");

  ncclComm_t communicator = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  Settle(ncclCommInitRankConfig(&communicator, size, ShareId(rank), rank, &config), communicator,
         "ncclCommInitRankConfig");
  std::puts("ready");
  std::fflush(stdout);

  for (int step = 1; step <= std::stoi(argv[1]); ++step) {
    const bool strikes = !fault.empty() && step == std::stoi(argv[4]);
    if (strikes && fault == "sleep") SleepForEver();
    // It waits for more bytes than its peers will ever send.
    Settle(strikes ? ncclBroadcast(data, data, kCount * size, ncclFloat32, (rank + 1) % size,
                                   communicator, stream)
                   : ncclAllReduce(data, data, kCount, ncclFloat32, ncclSum, communicator, stream),
           communicator, "a collective");
    Check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  }
  Check(ncclCommDestroy(communicator), "ncclCommDestroy");
  Check(cudaFree(data), "cudaFree");
  Check(cudaStreamDestroy(stream), "cudaStreamDestroy");
  std::puts("finished");
}

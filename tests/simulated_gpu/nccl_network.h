// How the simulated NCCL's ranks find each other and move bytes: TCP on the loopback interface.

#ifndef RANKWATCH_TESTS_SIMULATED_GPU_NCCL_NETWORK_H_
#define RANKWATCH_TESTS_SIMULATED_GPU_NCCL_NETWORK_H_

#include <nccl.h>

#include <atomic>
#include <string>
#include <vector>

#include "base/unique_fd.h"

namespace simulated_gpu {

// Starts a listener that serves one communicator's set-up, once.
ncclUniqueId NewUniqueId();

class Network {
 public:
  struct Transfer {
    int peer;
    bool is_send;
    char* bytes;
    size_t size;
  };

  Network(int rank, int size, int gpu) : rank_(rank), size_(size), gpu_(gpu) {}

  // Waits for all ranks, for ever if one is missing.
  ncclResult_t Connect(const ncclUniqueId& id);

  // These two return false if they were aborted. A peer's death never ends them: on another host it
  // sets `error`, and on this one not even that.
  bool Exchange(const std::vector<Transfer>& transfers);
  // Goes round the ring, and so uses the neighbours alone. `parts` must have their sizes.
  bool AllGather(std::vector<std::string>& parts);

  // Waits until the peers on this host have done the same, or have died.
  void Disconnect();

  std::atomic<bool> aborted = false;
  std::atomic<ncclResult_t> error = ncclSuccess;

 private:
  struct Peer {
    bool same_host = false;
    rankwatch::UniqueFd ring;
    rankwatch::UniqueFd direct;
  };

  bool Pump(std::vector<Transfer> transfers, rankwatch::UniqueFd Peer::* socket);

  const int rank_;
  const int size_;
  const int gpu_;
  std::vector<Peer> peers_;
};

}  // namespace simulated_gpu

#endif  // RANKWATCH_TESTS_SIMULATED_GPU_NCCL_NETWORK_H_

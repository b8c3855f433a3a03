#include "launcher/cluster/framework_variables.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/host/network.h"

namespace rankwatch {
namespace {

// Linux refuses to execute a program that has a variable of more than 128 KiB, name included.
constexpr size_t kMaxValueBytes = 127 << 10;

// Paddle 3 connects only to the first endpoint, the store. From the others its Fleet learns how
// many ranks and hosts there are, so names that never resolve will do.
std::string PaddleEndpoint(const RankPlace& place, int rank) {
  const int node = rank / place.local_size;
  const int port = (place.store_port - 1 + rank % place.local_size) % UINT16_MAX + 1;
  return JoinHostAndPort(node == 0 ? place.store_host : absl::StrCat("n", node, ".invalid"), port);
}

std::string PaddleEndpoints(const RankPlace& place) {
  const std::string first = PaddleEndpoint(place, 0);
  std::string list = first;
  for (int rank = 1; rank < place.world_size; ++rank) {
    absl::StrAppend(&list, ",", PaddleEndpoint(place, rank));
    // Empty entries still give the count. With no list, Fleet would silently train alone.
    if (list.size() > kMaxValueBytes) return first + std::string(place.world_size - 1, ',');
  }
  return list;
}

void AddPaddleVariables(const RankPlace& place, Environment& environment) {
  environment["PADDLE_MASTER"] = PaddleEndpoint(place, 0);
  environment["PADDLE_CURRENT_ENDPOINT"] = PaddleEndpoint(place, place.rank);
  std::string endpoints = PaddleEndpoints(place);
  if (endpoints.size() <= kMaxValueBytes) {
    environment["PADDLE_TRAINER_ENDPOINTS"] = std::move(endpoints);
  }
  if (place.has_gpus) {
    environment["FLAGS_selected_gpus"] = absl::StrCat(place.device);
  } else {
    environment.try_emplace("PADDLE_DISTRI_BACKEND", "gloo");
  }
}

void AddJaxVariables(const RankPlace& place, Environment& environment) {
  environment["JAX_COORDINATOR_ADDRESS"] = JoinHostAndPort(place.store_host, place.store_port);
  environment["OMPI_COMM_WORLD_SIZE"] = absl::StrCat(place.world_size);
  environment["OMPI_COMM_WORLD_RANK"] = absl::StrCat(place.rank);
  environment["OMPI_COMM_WORLD_LOCAL_RANK"] = absl::StrCat(place.device);
  // JAX takes these two for signs of Open MPI 4; under version 5 it would ask mpi4py instead.
  environment["OMPI_MCA_orte_hnp_uri"] = "rankwatch";
  environment.erase("OMPI_VERSION");
}

}  // namespace

void AddFrameworkVariables(const RankPlace& place, Environment& environment) {
  const std::pair<const char*, int> numbers[] = {
      // DeepSpeed's.
      {"LOCAL_SIZE", place.local_size},          {"CROSS_RANK", place.node},
      {"CROSS_SIZE", place.node_count},

      {"PADDLE_TRAINER_ID", place.rank},         {"PADDLE_GLOBAL_RANK", place.rank},
      {"PADDLE_TRAINERS_NUM", place.world_size}, {"PADDLE_GLOBAL_SIZE", place.world_size},
      {"PADDLE_LOCAL_RANK", place.local_rank},   {"PADDLE_RANK_IN_NODE", place.local_rank},
      {"PADDLE_LOCAL_SIZE", place.local_size},   {"PADDLE_NNODES", place.node_count},
  };
  for (const auto& [name, number] : numbers) environment[name] = absl::StrCat(number);
  AddPaddleVariables(place, environment);
  if (ValueOf(environment, kJaxVariable) == "1") AddJaxVariables(place, environment);
}

}  // namespace rankwatch

#include <mpi.h>

#include "bench/all_reduce_timer.h"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  rankwatch::AllReduceContender contender = {
      .sum = [](const float* input, float* output, size_t count) {
        MPI_Allreduce(input == output ? MPI_IN_PLACE : input, output, static_cast<int>(count),
                      MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      }};
  MPI_Comm_rank(MPI_COMM_WORLD, &contender.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &contender.size);
  rankwatch::TimeAllReduce(contender, argc, argv);
  return MPI_Finalize();
}

// Averages a vector over all ranks, step after step, on a GPU if there is one. Kill any rank, and
// each of the others drains its device and says why it stopped:
//
//   rankwatch run -n 4 --inject kill:rank=2,step=50 bazel-bin/examples/all_reduce

#include <rankwatch/runtime/job.h>

#include <iostream>
#include <vector>

namespace rw = rankwatch;

absl::Status Run() {
  RW_ASSIGN_OR_RETURN(const std::unique_ptr<rw::Job> job, rw::Job::Join());
  rw::Stream& stream = job->stream();
  std::vector<float> values(1 << 16);
  const size_t bytes = values.size() * sizeof(float);
  RW_ASSIGN_OR_RETURN(const rw::Buffer buffer, job->device().Allocate(bytes));

  for (int step = 0; step < 100; ++step) {
    RW_RETURN_IF_ERROR(job->BeginStep(step));
    values.assign(values.size(), static_cast<float>(step + job->rank()));
    // These three are queued, and the wait is for them all.
    RW_RETURN_IF_ERROR(stream.Copy(buffer.data(), values.data(), bytes));
    RW_RETURN_IF_ERROR(job->world().AllReduce(buffer.data(), buffer.data(), values.size(),
                                              rw::DataType::kF32, rw::Reduction::kAverage,
                                              &stream));
    RW_RETURN_IF_ERROR(stream.Copy(values.data(), buffer.data(), bytes));
    RW_RETURN_IF_ERROR(stream.Synchronize());
  }
  if (job->rank() == 0) std::cout << "the last average is " << values[0] << "\n";
  return job->Leave();
}

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

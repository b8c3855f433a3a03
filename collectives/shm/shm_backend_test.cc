// What only this back end promises, with threads for ranks. tests/runtime has the rest.

#include "collectives/shm/shm_backend.h"

#include <barrier>
#include <random>
#include <thread>

#include "collectives/communicator.h"
#include "collectives/reference.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class ThreadBootstrap final : public Bootstrap {
 public:
  ThreadBootstrap(int rank, std::barrier<>& barrier, std::string& shared)
      : rank_(rank), barrier_(barrier), shared_(shared) {}

  absl::StatusOr<std::string> Broadcast(const Create& create) override {
    barrier_.arrive_and_wait();
    if (rank_ == 0) shared_ = *create();
    barrier_.arrive_and_wait();
    return shared_;
  }
  absl::StatusOr<std::vector<std::string>> AllGather(const std::string&) override {
    return absl::UnimplementedError("shared memory does not need it");
  }

 private:
  const int rank_;
  std::barrier<>& barrier_;
  std::string& shared_;
};

void RunRanks(int size, const std::function<void(Communicator&, Group&)>& body) {
  const std::unique_ptr<Backend> backend = NewShmBackend(size);
  std::barrier barrier(size);
  std::string shared;
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      RankwatchRuntimeRecord record = {};
      const std::shared_ptr<Group> group(
          new Group{.members = std::vector<int>(size),
                    .rank = rank,
                    .halt = std::make_shared<Halt>(),
                    .bootstrap = std::make_unique<ThreadBootstrap>(rank, barrier, shared),
                    .calls = CallTracker(std::make_shared<Journal>(record), "")});
      group->halt->Settle("halted");
      Communicator communicator(group, *backend->Connect(group), "shm");
      body(communicator, *group);
    });
  }
}

TEST(ShmBackendTest, AnyAlgorithmAddsInTheOrderOfTheRanks) {
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  for (const int size : {2, 3, 5}) {
    // Of such different magnitudes that any other order would round differently.
    std::vector<std::string> inputs(size);
    for (std::string& input : inputs) {
      for (int i = 0; i < 600000; ++i) {
        input += EncodeElement(DataType::kF32, std::lognormal_distribution(0.0, 4.0)(random));
      }
    }
    const std::string expected = ReferenceReduce(inputs, DataType::kF32, Reduction::kSum);
    RunRanks(size, [&](Communicator& communicator, Group&) {
      for (const size_t count : {1, 100, 2049, 70001, 600000}) {
        std::string data = inputs[communicator.rank()].substr(0, count * sizeof(float));
        ASSERT_TRUE(
            communicator.AllReduce(data.data(), data.data(), count, DataType::kF32, Reduction::kSum)
                .ok());
        EXPECT_TRUE(expected.starts_with(data)) << count << " on " << size;
      }
    });
  }
}

TEST(ShmBackendTest, CallsThatDifferLeaveEveryOutputUntouched) {
  RunRanks(3, [](Communicator& communicator, Group& group) {
    const std::vector<int32_t> input(1 << 20, 1);
    std::vector<int32_t> output(input.size(), -1);
    const size_t count = communicator.rank() == 1 ? 2 : input.size();
    EXPECT_TRUE(absl::IsAborted(communicator.AllReduce(input.data(), output.data(), count,
                                                       DataType::kI32, Reduction::kSum)));
    EXPECT_EQ(std::ranges::count(output, -1), output.size());
    EXPECT_EQ(group.calls.disagreement()->calls.at(1).count, 2);
  });
}

TEST(ShmBackendTest, ASleeperIsWokenByTheHalt) {
  RunRanks(2, [](Communicator& communicator, Group& group) {
    if (communicator.rank() == 1) return;
    const std::jthread raiser([&] {
      while (!group.calls.Oldest()) std::this_thread::yield();
      group.halt->Raise(FailureKind::kElsewhere, "").IgnoreError();
    });
    EXPECT_EQ(communicator.Barrier(), absl::AbortedError("halted"));
  });
}

}  // namespace
}  // namespace rankwatch

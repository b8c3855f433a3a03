#include "runtime/bootstrap.h"

#include <cstdlib>

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

// For rank 0 of 2.
std::unique_ptr<Bootstrap> NewBootstrapWithoutCoordinator() {
  setenv("RANKWATCH_COORDINATOR", "unix:/dev/null", 1);
  setenv("RANK", "0", 1);
  setenv("WORLD_SIZE", "2", 1);
  setenv("TORCHELASTIC_RESTART_COUNT", "0", 1);
  return NewBootstrap(std::make_shared<LauncherLink>(LauncherLink::FromEnvironment().value()),
                      "world", {0, 1}, 10s, std::make_shared<Halt>([] {}));
}

TEST(BootstrapTest, ALostCoordinatorIsNoFaultOfTheRank) {
  const std::unique_ptr<Bootstrap> bootstrap = NewBootstrapWithoutCoordinator();
  EXPECT_EQ(bootstrap->AllGather("own").status().code(), absl::StatusCode::kAborted);
  EXPECT_EQ(bootstrap->Broadcast([] { return "id"; }).status().code(), absl::StatusCode::kAborted);
}

TEST(BootstrapTest, AFailureToMakeTheIdIsTheRanksOwn) {
  const auto fail = [] { return absl::UnavailableError("no shared memory"); };
  EXPECT_EQ(NewBootstrapWithoutCoordinator()->Broadcast(fail).status(), fail());
}

}  // namespace
}  // namespace rankwatch

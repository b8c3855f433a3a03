#include "launcher/cluster/framework_variables.h"

#include <sys/wait.h>

#include <vector>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using testing::IsSupersetOf;

Environment VariablesOf(int nodes, bool has_gpus, Environment environment = {}) {
  AddFrameworkVariables({.rank = 3,
                         .world_size = 2 * nodes,
                         .local_rank = 1,
                         .local_size = 2,
                         .node = 1,
                         .node_count = nodes,
                         .device = 1,
                         .has_gpus = has_gpus,
                         .store_host = "head",
                         .store_port = 65535},
                        environment);
  return environment;
}

TEST(FrameworkVariablesTest, TellsDeepSpeedAndPaddleTheRanksPlace) {
  const Environment on_gpus = VariablesOf(2, true);
  EXPECT_THAT(on_gpus,
              IsSupersetOf(Environment{{"CROSS_RANK", "1"},
                                       {"CROSS_SIZE", "2"},
                                       {"LOCAL_SIZE", "2"},
                                       {"FLAGS_selected_gpus", "1"},
                                       {"PADDLE_CURRENT_ENDPOINT", "n1.invalid:1"},
                                       {"PADDLE_TRAINER_ENDPOINTS",
                                        "head:65535,head:1,n1.invalid:65535,n1.invalid:1"}}));
  EXPECT_FALSE(on_gpus.contains("PADDLE_DISTRI_BACKEND"));
  EXPECT_EQ(VariablesOf(2, false)["PADDLE_DISTRI_BACKEND"], "gloo");
}

TEST(FrameworkVariablesTest, ImitatesMpirunOnlyIfAsked) {
  EXPECT_FALSE(VariablesOf(2, false).contains("OMPI_COMM_WORLD_RANK"));
  EXPECT_EQ(VariablesOf(2, false, {{kJaxVariable, "1"}})["OMPI_COMM_WORLD_RANK"], "3");
}

TEST(FrameworkVariablesTest, ARankOfAHugeJobCanStillBeExecuted) {
  for (const int nodes : {3000, 8192, 60000, 65536}) {
    const Environment environment = VariablesOf(nodes, true);
    const absl::StatusOr<pid_t> pid =
        Spawn({.path = "/bin/true", .argv = {"true"}, .environment = environment});
    ASSERT_TRUE(pid.ok()) << pid.status();
    waitpid(*pid, nullptr, 0);
    if (nodes > 60000) continue;
    const std::vector<std::string> endpoints =
        absl::StrSplit(environment.at("PADDLE_TRAINER_ENDPOINTS"), ',');
    EXPECT_EQ(endpoints.size(), 2 * nodes);
  }
}

}  // namespace
}  // namespace rankwatch

#include "launcher/coordinator/coordinator.h"

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/testing.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr char kSucceeded[] = "ended { evidence { ranks { pid: 1 ending { exit_code: 0 } } } }";
constexpr char kFailed[] =
    "ended { has_explanation: true evidence { ranks { rank: 4 pid: 1 failed_at_ms: 1 ending { "
    "exit_code: 3 } } } }";

std::string Summarize(int node, const proto::CoordinatorMessage& message) {
  std::string text = absl::StrCat(
      node, ":", message.GetDescriptor()->FindFieldByNumber(message.body_case())->name(), "#",
      message.attempt());
  if (message.has_start()) absl::StrAppend(&text, " from ", message.start().first_rank());
  if (message.has_exit_status()) absl::StrAppend(&text, " ", message.exit_status());
  if (message.has_report()) absl::StrAppend(&text, " rank ", message.report().verdict().ranks(0));
  return text;
}

// Two nodes of 3 and 2 ranks, one restart, and a first attempt that is running.
class CoordinatorTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_THAT(From(1, "join { ranks: 2 }"), IsEmpty());
    ASSERT_THAT(From(0, "join { ranks: 3 }"), ElementsAre("0:prepare#0"));
    ASSERT_THAT(From(0, "port: 1234"), ElementsAre("0:start#0 from 0", "1:start#0 from 3"));
  }

  // Returns what the coordinator sends in reply.
  std::vector<std::string> From(int node, const std::string& message, int attempt = 0) {
    coordinator.Handle(
        node, ParseText<proto::AgentMessage>(absl::StrCat(message, " attempt: ", attempt)));
    return std::exchange(sent, {});
  }

  std::vector<std::string> sent;
  IdBroker broker;
  Coordinator coordinator{
      {.node_count = 2, .max_restarts = 1}, broker, [this](int node, const auto& message) {
        sent.push_back(Summarize(node, message));
      }};
};

TEST_F(CoordinatorTest, SucceedsOnceEveryNodeHas) {
  EXPECT_THAT(From(0, "started: true"), IsEmpty());
  EXPECT_THAT(From(1, "started: true"), ElementsAre("0:all_started#0"));
  EXPECT_THAT(From(0, kSucceeded), IsEmpty());
  EXPECT_THAT(From(1, kSucceeded), ElementsAre("0:exit_status#0 0", "1:exit_status#0 0"));
}

TEST_F(CoordinatorTest, SpreadsAFailureOnce) {
  EXPECT_THAT(From(1, "failure {}"), ElementsAre("0:abort#0", "1:abort#0"));
  EXPECT_THAT(From(0, "failure {}"), IsEmpty());
}

TEST_F(CoordinatorTest, TellsARankTheTrueCauseOnceItsOwnNodeHasCapturedIt) {
  std::map<int, std::string> causes;
  for (const int rank : {0, 4}) {
    proto::AwaitAbortRequest request;
    request.set_rank(rank);
    ASSERT_TRUE(
        coordinator.AwaitAbort(request, [&, rank](const auto& cause) { causes[rank] = cause; })
            .ok());
    EXPECT_TRUE(absl::IsAlreadyExists(coordinator.AwaitAbort(request, nullptr)));
  }
  From(0, "failure { cause: 'echo' echo: true }");
  EXPECT_THAT(From(1, "failure { cause: 'crash' }"), ElementsAre("0:abort#0", "1:abort#0"));
  From(1, "stopping: true");
  EXPECT_THAT(causes, ElementsAre(std::pair(4, "crash")));
  From(0, "stopping: true");
  EXPECT_EQ(causes[0], "crash");
}

TEST_F(CoordinatorTest, ALostNodeEndsTheJob) {
  coordinator.NodeLost(1);
  EXPECT_THAT(From(0, kSucceeded),
              ElementsAre("0:abort#0", "0:report#0 rank 3", "0:exit_status#0 1"));
}

TEST_F(CoordinatorTest, RestartsWithoutWaitingForSymbolsButDoesNotExitWithoutThem) {
  From(0, kSucceeded);
  EXPECT_THAT(From(1, kFailed), ElementsAre("0:prepare#1"));
  EXPECT_THAT(From(1, "failure {}"), IsEmpty()) << "from the attempt that is over";
  From(0, kSucceeded, 1);
  EXPECT_THAT(From(1, kSucceeded, 1), IsEmpty());
  EXPECT_THAT(From(1, "explanation {}"),
              ElementsAre("0:report#0 rank 4", "0:exit_status#1 0", "1:exit_status#1 0"));
}

TEST_F(CoordinatorTest, DoesNotRestartAJobThatIsBeingStopped) {
  From(0, "stop: true");
  From(0, kSucceeded);
  From(1, "explanation {}");
  EXPECT_THAT(From(1, kFailed),
              ElementsAre("0:report#0 rank 4", "0:exit_status#0 3", "1:exit_status#0 3"));
}

}  // namespace
}  // namespace rankwatch

#include "launcher/coordinator/coordinator.h"

#include <random>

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
  if (!message.report().verdict().ranks().empty())
    absl::StrAppend(&text, " rank ", message.report().verdict().ranks(0));
  return text;
}

class CoordinatorFixture : public testing::Test {
 protected:
  using Sent = std::vector<std::string>;

  void Create(Coordinator::Options options) {
    nodes = options.nodes;
    coordinator.emplace(
        std::move(options), broker,
        [this](int node, const auto& message) {
          if (message.has_notice()) {
            notices += message.notice().lines(0) + "\n";
          } else if (!message.has_report_copy() && !message.has_decision()) {
            sent.push_back(Summarize(node, message));
          }
        },
        now);
  }

  // These return what the coordinator sends in reply, apart from notices and decisions.
  Sent Join(int node, int ranks = 1) {
    const auto join = ParseText<proto::Join>(
        absl::StrCat("protocol_version: ", kProtocolVersion, " node: ", node, " ranks: ", ranks,
                     " min_nodes: ", nodes.min_nodes, " max_nodes: ", nodes.max_nodes));
    coordinator->OnJoined(coordinator->Admit(join, node != 0 ? "::1" : "").value(), now);
    return std::exchange(sent, {});
  }
  Sent From(int node, const std::string& message, int attempt = 0) {
    coordinator->Handle(
        node, ParseText<proto::AgentMessage>(absl::StrCat(message, " attempt: ", attempt)), now);
    return std::exchange(sent, {});
  }
  Sent After(Duration time) {
    now += time;
    if (coordinator->NextDeadline().value_or(TimePoint::max()) <= now) coordinator->Advance(now);
    return std::exchange(sent, {});
  }

  Sent sent;
  std::string notices;
  TimePoint now;
  Membership::Options nodes;
  IdBroker broker;
  std::optional<Coordinator> coordinator;
};

// Two nodes of 3 and 2 ranks, one restart, and a first attempt that is running.
class CoordinatorTest : public CoordinatorFixture {
 protected:
  void SetUp() override {
    Create({.nodes = {.min_nodes = 2, .max_nodes = 2}, .restarts = {.max_restarts = 1}});
    ASSERT_THAT(Join(1, 2), IsEmpty());
    ASSERT_THAT(Join(0, 3), ElementsAre("0:prepare#0"));
    ASSERT_THAT(From(0, "port: 1234"), ElementsAre("0:start#0 from 0", "1:start#0 from 3"));
  }
};

TEST_F(CoordinatorFixture, ANodeThatJoinsBetweenAttemptsHearsThatItIsASpare) {
  Create({.nodes = {.min_nodes = 1, .max_nodes = 1, .is_numbered = false},
          .settings = ParseText<proto::RunState::Settings>("runs_health_check: true")});
  Join(0);
  auto late = ParseText<proto::Join>(
      absl::StrCat("protocol_version: ", kProtocolVersion, " ranks: 1 min_nodes: 1 max_nodes: 1"));
  coordinator->OnJoined(coordinator->Admit(late, "::1").value(), now);
  From(0, "check_result { round: 1 }");
  EXPECT_THAT(notices, testing::Not(testing::HasSubstr("spare")));
  From(0, "check_result { round: 2 }");
  From(1, "check_result { round: 2 }");
  EXPECT_THAT(notices, testing::HasSubstr("node 1 () waits as a spare"));
}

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
        coordinator->AwaitAbort(request, [&, rank](const auto& cause) { causes[rank] = cause; })
            .ok());
    EXPECT_TRUE(absl::IsAlreadyExists(coordinator->AwaitAbort(request, nullptr)));
  }
  From(0, "failure { cause: 'lost a peer' echo: true }");
  EXPECT_THAT(From(1, "failure { cause: 'crash' }"), ElementsAre("0:abort#0", "1:abort#0"));
  From(1, "stopping: true");
  EXPECT_THAT(causes, ElementsAre(std::pair(4, "crash")));
  From(0, "stopping: true");
  EXPECT_EQ(causes[0], "crash");
}

TEST_F(CoordinatorTest, ALostNodeIsAwaitedUntilTheTimeToJoinIsOver) {
  coordinator->NodeLost(1, "gone", now);
  EXPECT_THAT(From(0, kSucceeded), ElementsAre("0:abort#0", "0:report#0 rank 3"));
  EXPECT_THAT(After(599s), IsEmpty());
  EXPECT_THAT(notices, testing::HasSubstr("missing: node 1"));
  EXPECT_THAT(After(1s), ElementsAre("0:exit_status#0 1"));
}

TEST_F(CoordinatorTest, ANodeThatComesBackHasNoSayInTheAttemptThatLostIt) {
  coordinator->NodeLost(1, "gone", now);
  Join(1, 2);
  EXPECT_THAT(From(1, kFailed), IsEmpty());
  EXPECT_THAT(From(0, kSucceeded), ElementsAre("0:report#0 rank 3", "0:prepare#1"));
  EXPECT_THAT(From(1, "failure {}"), IsEmpty());
}

TEST_F(CoordinatorTest, ARankThatTwoNodesDescribeCountsOnce) {
  From(0, "ended { evidence { ranks { rank: 2 pid: 1 ending { exit_code: 0 } } } }");
  EXPECT_THAT(
      From(1,
           "ended { evidence { ranks { rank: 2 pid: 1 failed_at_ms: 1 ending { exit_code: 3 "
           "} } ranks { rank: 4 pid: 2 failed_at_ms: 2 ending { exit_code: 5 } } } }"),
      testing::Contains("0:report#0 rank 4"));
}

TEST_F(CoordinatorTest, FailuresAreOrderedByTheCoordinatorsClock) {
  const auto failed = [](int rank, int at_ms) {
    return absl::StrCat("sent_at_ms: ", at_ms, " ended { evidence { ranks { rank: ", rank,
                        " pid: 1 failed_at_ms: ", at_ms, " ending { exit_code: ", rank + 1,
                        " } } } }");
  };
  now += 9s;
  From(0, failed(0, 9000));
  now += 1s;
  EXPECT_THAT(From(1, failed(3, 50)), ElementsAre("0:report#0 rank 0", "0:prepare#1"));
}

TEST_F(CoordinatorTest, ASpareTakesThePlaceOfANodeWithABrokenGpu) {
  Join(2);
  From(0, kSucceeded);
  From(1, R"(ended { evidence { host { gpus { lost: true } }
                                ranks { rank: 3 pid: 1 gpu: "0" failed_at_ms: 1 ending { exit_code: 1 } } } })");
  EXPECT_THAT(From(0, "port: 1", 1), ElementsAre("0:start#1 from 0", "2:start#1 from 3"));
}

TEST_F(CoordinatorTest, ReportsComeInTheOrderOfTheirAttempts) {
  From(0, kSucceeded);
  From(1, kFailed);
  From(0, "port: 1", 1);
  From(0, kSucceeded, 1);
  From(1, kFailed, 1);
  EXPECT_THAT(From(1, "explanation {}", 1), IsEmpty());
  EXPECT_THAT(From(1, "explanation {}"), ElementsAre("0:report#0 rank 4", "0:report#1 rank 4",
                                                     "0:exit_status#1 3", "1:exit_status#1 3"));
}

TEST_F(CoordinatorTest, RefusesNodesThatDoNotBelong) {
  const auto refusal = [this](const std::string& join) {
    return coordinator->Admit(ParseText<proto::Join>("ranks: 1 min_nodes: 2 " + join), "::1")
        .status()
        .ToString();
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal("protocol_version: 99"), HasSubstr("incompatible version"));
  EXPECT_THAT(refusal("protocol_version: 1 job_id: 'x'"), HasSubstr("another job"));
  EXPECT_THAT(refusal("protocol_version: 1 max_nodes: 3"), HasSubstr("--nnodes 2 and not 2:3"));
  EXPECT_THAT(refusal("protocol_version: 1 max_nodes: 2"), HasSubstr("--rdzv-backend"));
  EXPECT_THAT(refusal("protocol_version: 1 max_nodes: 2 node: 1"), HasSubstr("has joined already"));
  EXPECT_THAT(refusal("protocol_version: 1 max_nodes: 2 node: -1"), HasSubstr("malformed"));
}

// Nodes come, go and fail at random, and no chosen may break the limits or lack the first node.
TEST_F(CoordinatorFixture, TheSurplusWaitsInEveryRound) {
  Create({.nodes = {.min_nodes = 2, .max_nodes = 4},
          .restarts = {.max_restarts = 9999, .backoff = 0s}});
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  std::set<int> joined = {0};
  int attempt = -1;
  Join(0);
  for (int turn = 0; turn < 2000; ++turn) {
    const int node = 1 + static_cast<int>(random() % 7);
    Sent replies = After(1s);
    if (joined.insert(node).second) {
      std::ranges::copy(Join(node), std::back_inserter(replies));
    } else if (joined.size() > 2) {
      joined.erase(node);
      coordinator->NodeLost(node, "gone", now);
    }
    for (const int member : joined)
      std::ranges::copy(From(member,
                             absl::StrCat("ended { evidence { ranks { rank: ", member,
                                          " pid: 1 failed_at_ms: 1 ending { exit_code: 3 } } } }"),
                             attempt),
                        std::back_inserter(replies));
    // A node that keeps failing is set aside, so any may be the first.
    const auto prepare = std::ranges::find_if(
        replies, [](auto& reply) { return reply.substr(1).starts_with(":prepare#"); });
    if (prepare == replies.end()) continue;
    const int first = prepare->front() - '0';
    const Sent starts = From(first, "port: 1", ++attempt);
    ASSERT_THAT(starts, testing::Contains(testing::HasSubstr(":start#"))
                            .Times(testing::AllOf(testing::Ge(1), testing::Le(4))));
    ASSERT_EQ(starts[0], absl::StrCat(first, ":start#", attempt, " from 0"));
  }
  EXPECT_GT(attempt, 1000);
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

// Rank 3 is aborted by another of its threads. Only names show that it was waiting for rank 0.
constexpr char kAborted[] = R"(ended { has_explanation: true evidence { ranks {
    rank: 3 pid: 1 failed_at_ms: 1 ending { signal: 6 }
    process { pid: 1 fault { signal { number: 6 } } modules { path: 'libmpi.so' }
              threads { tid: 2 name: 'watchdog' } threads { tid: 1 frames { module: 0 offset: 8 } } } } } })";
constexpr char kSymbols[] =
    " { symbols { module { path: 'libmpi.so' } frames { offset: 8 symbols { function: "
    "'MPI_Barrier' } } } }";
constexpr char kAsleep[] = R"(ended { evidence { ranks {
    pid: 1 stopped_at_ms: 2 ending { signal: 15 } process { pid: 1 threads { tid: 1 state: 'S' } } } } })";

TEST_F(CoordinatorTest, AVerdictThatDependsOnNamesWaitsForThemButNotForLines) {
  From(0, kAsleep);
  EXPECT_THAT(From(1, kAborted), ElementsAre("0:want_names#0", "1:want_names#0"));
  EXPECT_THAT(From(1, absl::StrCat("names", kSymbols)), ElementsAre("0:prepare#1"));
  EXPECT_THAT(From(1, absl::StrCat("explanation", kSymbols)), ElementsAre("0:report#0 rank 0"));

  From(0, kAsleep, 1);
  EXPECT_THAT(From(1, kAborted, 1), IsEmpty());
  EXPECT_THAT(From(1, absl::StrCat("explanation", kSymbols), 1),
              ElementsAre("0:report#1 rank 0", "0:exit_status#1 124", "1:exit_status#1 124"));
}

TEST_F(CoordinatorTest, SymbolsThatComeAfterTheVerdictDoNotChangeIt) {
  From(0, kAsleep);
  From(1, kAborted);
  EXPECT_THAT(From(1, "names {}"), ElementsAre("0:prepare#1"));
  EXPECT_THAT(From(1, absl::StrCat("explanation", kSymbols)), ElementsAre("0:report#0 rank 3"));
}

TEST_F(CoordinatorTest, AStopThatPreventsARestartGivesTheStatus) {
  From(1, "failure {}");
  After(1s);
  From(0, "stop { signal: 15 }");
  From(0, kSucceeded);
  From(1, "explanation {}");
  EXPECT_THAT(From(1, kFailed),
              ElementsAre("0:report#0 rank 4", "0:exit_status#0 143", "1:exit_status#0 143"));
}

TEST_F(CoordinatorTest, AWarningThatAFailureCutsShortEndsTheJob) {
  From(0, "started: true");
  EXPECT_THAT(From(0, "warning { signal: 10 }"), IsEmpty());
  From(0, kSucceeded);
  From(1, "explanation {}");
  EXPECT_THAT(From(1, kFailed), testing::Contains("0:exit_status#0 138"));
}

TEST_F(CoordinatorTest, AWarningLongAgoDoesNotPreventARestart) {
  From(0, "started: true");
  From(0, "warning { signal: 10 }");
  After(31s);
  From(0, kSucceeded);
  EXPECT_THAT(From(1, kFailed), ElementsAre("0:prepare#1"));
}

TEST_F(CoordinatorTest, ANodeThatWasSwappedOutLeavesOnlyAfterItsSymbols) {
  Join(2);
  From(0, kSucceeded);
  From(1, R"(ended { has_explanation: true evidence { host { gpus { lost: true } }
                     ranks { rank: 3 pid: 1 gpu: "0" failed_at_ms: 1 ending { exit_code: 1 } } } })");
  From(0, "port: 1", 1);
  EXPECT_THAT(From(1, "stop { signal: 15 }"), IsEmpty());
  EXPECT_THAT(From(1, "explanation {}"), ElementsAre("0:report#0 rank 3", "1:exit_status#0 143"));
  From(0, kSucceeded, 1);
  EXPECT_THAT(From(2, kSucceeded, 1), ElementsAre("0:exit_status#1 0", "2:exit_status#1 0"));
}

// Three nodes of one rank, of which two are enough, and a first attempt that is running.
class ElasticTest : public CoordinatorFixture {
 protected:
  static constexpr char kStopped[] =
      "ended { evidence { signals { number: 15 ends_job: true } "
      "ranks { rank: 2 pid: 1 stopped_at_ms: 1 ending { signal: 15 } } } }";

  void SetUp() override {
    Create({.nodes = {.min_nodes = 2, .max_nodes = 4, .last_call = 1s}});
    for (const int node : {0, 1, 2}) Join(node);
    ASSERT_THAT(After(1s), ElementsAre("0:prepare#0"));
    From(0, "port: 1234");
    for (const int node : {0, 1, 2}) From(node, "started: true");
  }
};

TEST_F(ElasticTest, GoesOnIfANodeThatLeavesIsKilledBeforeTheOthersHaveSaved) {
  From(2, "stop { signal: 15 }");
  From(2, kStopped);
  coordinator->NodeLost(2, "gone", now);
  From(0, kSucceeded);
  EXPECT_THAT(From(1, kSucceeded), ElementsAre("0:report#0"));
  EXPECT_THAT(After(2s), ElementsAre("0:prepare#1"));
}

TEST_F(ElasticTest, ANodeThatSaysTwiceThatItLeavesCountsOnce) {
  From(2, "stop { signal: 15 }");
  From(2, "stop { signal: 15 }");
  From(2, kStopped);
  From(0, kSucceeded);
  EXPECT_THAT(From(1, kSucceeded), ElementsAre("0:report#0", "2:exit_status#0 143"));
  EXPECT_THAT(After(2s), ElementsAre("0:prepare#1"));
}

TEST_F(ElasticTest, ANewcomerDoesNotRestartAJobThatIsDone) {
  EXPECT_THAT(Join(3), ElementsAre("0:abort#0", "1:abort#0", "2:abort#0"));
  From(0, "ended { evidence { ranks { pid: 1 declared_done: true ending { exit_code: 0 } } } }");
  From(1, kSucceeded);
  EXPECT_THAT(From(2, kSucceeded), testing::Contains(testing::EndsWith("status#0 0")).Times(4));
}

TEST_F(CoordinatorFixture, SaysWhoIsMissingOnlyOnceNodesHaveStoppedComing) {
  Create({.nodes = {.min_nodes = 100, .max_nodes = 100}});
  for (int node = 0; node < 99; ++node) {
    Join(node);
    After(100ms);
  }
  EXPECT_EQ(notices, "");
  After(1s);
  EXPECT_THAT(notices, testing::HasSubstr("missing: node 99"));
}

}  // namespace
}  // namespace rankwatch

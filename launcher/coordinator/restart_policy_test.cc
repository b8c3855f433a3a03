#include "launcher/coordinator/restart_policy.h"

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "proto/testing.h"

namespace rankwatch {
namespace {

proto::Report Failure(const std::string& kind, const std::string& rank = "",
                      const char* signature = "a") {
  return ParseText<proto::Report>(absl::StrCat("verdict { first_rank: 0 kind: ", kind,
                                               " signature: '", signature, "' } nodes { ranks { ",
                                               rank, " } }"));
}

// How many restarts it grants in ten failures.
template <typename MakeFailure>
int Restarts(MakeFailure failure, Duration length = 1s, bool on_repeats = false) {
  RestartPolicy policy({.max_restarts = 100, .restarts_on_repeats = on_repeats});
  int count = 0;
  while (count < 10 && policy.Decide(failure(count), length).restart) ++count;
  return count;
}

TEST(RestartPolicyTest, StopsAtTheThirdEqualFailureWithNoProgress) {
  EXPECT_EQ(Restarts([](int) { return Failure("CRASH", "last_step: 5"); }, 1h), 2);
  EXPECT_EQ(Restarts([](int) { return Failure("EXCEPTION"); }, 60s), 2);
}

TEST(RestartPolicyTest, GoesOnIfAnythingDiffers) {
  EXPECT_EQ(Restarts([](int i) { return Failure("CRASH", absl::StrCat("last_step: ", i)); }), 10);
  EXPECT_EQ(Restarts([](int i) { return Failure("CRASH", "", i % 3 == 0 ? "a" : "b"); }), 10);
  EXPECT_EQ(Restarts([](int) { return Failure("CRASH"); }, 61s), 10);
  EXPECT_EQ(Restarts([](int) { return Failure("KILLED"); }), 10);
  EXPECT_EQ(Restarts([](int) { return Failure("CRASH"); }, 1s, true), 10);
}

TEST(RestartPolicyTest, NeverRestartsAJobThatIsDone) {
  EXPECT_EQ(Restarts([](int) { return Failure("CRASH", "declared_done: true"); }), 0);
}

TEST(RestartPolicyTest, BacksOffUntilTheJobGetsFurther) {
  RestartPolicy policy({.max_restarts = 100});
  for (const Duration pause : {0s, 1s, 2s, 4s, 8s, 16s, 32s, 64s, 64s}) {
    EXPECT_EQ(policy.Decide(Failure("KILLED", "last_step: 5"), 1s).pause, pause);
  }
  EXPECT_EQ(policy.Decide(Failure("KILLED", "last_step: 6"), 1s).pause, 0s);
}

}  // namespace
}  // namespace rankwatch

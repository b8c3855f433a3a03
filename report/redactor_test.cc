#include "report/redactor.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(RedactorTest, RemovesTheValuesOfSecretVariablesWhereverTheyAppear) {
  const Redactor redactor(
      {{"WANDB_API_KEY", "0123456789"}, {"SSH_KEY", "line-one\nline-two"}, {"HOME", "/home/a"}},
      {});
  EXPECT_EQ(redactor.Redact("x0123456789y line-two /home/a"), "x[redacted]y [redacted] /home/a");
}

TEST(RedactorTest, RecognizesSecretsByTheirShape) {
  const Redactor redactor({}, {});
  EXPECT_EQ(redactor.Redact("Namespace(hf_token='abcdefgh', n=3)"),
            "Namespace(hf_token='[redacted]', n=3)");
  EXPECT_EQ(redactor.Redact(R"({"password": "abcdefgh"})"), R"({"password": "[redacted]"})");
  EXPECT_EQ(redactor.Redact("Authorization: Bearer abc.def.ghi"),
            "Authorization: Bearer [redacted]");
  EXPECT_EQ(redactor.Redact("s3://me:pw@bucket/a"), "s3://me:[redacted]@bucket/a");
  EXPECT_EQ(redactor.Redact("hf_" + std::string(30, 'a')), "[redacted]");
}

TEST(RedactorTest, LeavesTrainingsOwnWordsAlone) {
  const std::vector<std::string> command = {
      "train", "--tokenizer", "gpt2-large", "--max_tokens=1000000", "--token-file", "a/b/c/d"};
  const Redactor redactor({{"TOKENIZERS_PARALLELISM", "false!"}}, command);
  EXPECT_EQ(redactor.RedactedCommand(), command);
  EXPECT_EQ(redactor.Redact("KeyError: missing key 'weights', false!"),
            "KeyError: missing key 'weights', false!");
}

TEST(RedactorTest, RemovesEvenAShortSecretFromTheCommand) {
  EXPECT_THAT(Redactor({}, {"train", "--password", "abc", "db.token=x"}).RedactedCommand(),
              testing::ElementsAre("train", "--password", "[redacted]", "db.token=[redacted]"));
}

TEST(RedactorTest, LeavesNoPartOfOverlappingSecretsAndDoesNotRedactItsOwnMark) {
  const Redactor redactor({{"A_KEY", "abcdef"}, {"B_KEY", "defghijk"}, {"C_KEY", "redact"}}, {});
  EXPECT_EQ(redactor.Redact("<abcdefghijk>"), "<[redacted]>");
}

TEST(RedactorTest, CoversWhatWasTakenForTheTypeOfAnException) {
  proto::Node node;
  node.add_ranks()->mutable_exception()->set_type("hunter22");
  Redactor({{"PASSWORD", "hunter22"}}, {}).RedactEvidence(node);
  EXPECT_EQ(node.ranks(0).exception().type(), "[redacted]");
}

}  // namespace
}  // namespace rankwatch

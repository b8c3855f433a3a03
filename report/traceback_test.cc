#include "report/traceback.h"

#include <random>

#include "absl/strings/str_split.h"
#include "base/text.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

std::optional<proto::Exception> Read(std::string_view text) {
  TracebackReader reader;
  for (const std::string_view line : absl::StrSplit(text, '\n')) reader.AddLine(line, 0);
  return reader.Uncaught();
}

constexpr char kFromLoader[] = R"([rank1]: Traceback (most recent call last):
[rank1]:   File "train.py", line 9, in <module>
[rank1]:     next(loader)
[rank1]:     ~~~~^^^^^^^^
[rank1]:   File "/lib/torch/_utils.py", line 70, in reraise
[rank1]: KeyError: Caught KeyError in DataLoader worker process 0.
[rank1]: Original Traceback (most recent call last):
[rank1]:   File "data.py", line 3, in __getitem__
[rank1]: KeyError: 7
[rank1]:[W1225 ProcessGroupNCCL.cpp:1] Warning: the group was not destroyed)";

TEST(TracebackTest, KeepsAWorkersTracebackAsPartOfTheMessage) {
  const proto::Exception exception = Read(kFromLoader).value();
  EXPECT_EQ(SummarizeException(exception),
            "KeyError: Caught KeyError in DataLoader worker process 0.");
  EXPECT_TRUE(exception.message().ends_with("\nKeyError: 7"));
  ASSERT_EQ(exception.stack().frames_size(), 2);
  EXPECT_EQ(exception.stack().frames(1).symbols(0).source(), "next(loader)");
}

TEST(TracebackTest, ACaughtOneCountsOnlyAsTheLastWords) {
  const std::string caught =
      "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nOSError\n[1]\n";
  EXPECT_EQ(Read(caught).value().type(), "OSError");
  EXPECT_EQ(Read(caught + "[2]\n[3]\n[4]\n[5]"), std::nullopt);
  EXPECT_EQ(Read(kFromLoader + ("\n" + caught)).value().type(), "KeyError");
}

TEST(TracebackTest, ForgetsOneThatTheProgramHasLongOutlived) {
  TracebackReader reader;
  for (const std::string_view line : absl::StrSplit(kFromLoader, '\n')) reader.AddLine(line, 0);
  reader.NoteProgress(1000);
  EXPECT_TRUE(reader.Uncaught().has_value());
  reader.NoteProgress(60000);
  EXPECT_FALSE(reader.Uncaught().has_value());
}

TEST(TracebackTest, AnyMixOfLinesGivesABoundedExceptionInValidText) {
  std::vector<std::string> lines = absl::StrSplit(kFromLoader, '\n');
  lines.insert(lines.end(), {"", "\xff: \xfe", "Exception ignored in: x",
                             "During handling of the above exception"});
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  TracebackReader reader;
  for (int i = 0; i < 20000; ++i) {
    reader.AddLine(lines[i % 2000 < 400 ? 4 : random() % lines.size()], 0);
    const proto::Exception exception = reader.Uncaught().value_or(proto::Exception());
    ASSERT_LE(exception.stack().frames_size(), 250);
    ASSERT_EQ(ToValidUtf8(exception.type() + exception.message()),
              exception.type() + exception.message());
  }
}

TEST(ErrorFileTest, RefusesWhatHoldsNoError) {
  for (const char* json : {"", "{", "[]", R"({"message": 3})", R"({"message": {}})"}) {
    EXPECT_EQ(ParseErrorFile(json), std::nullopt) << json;
  }
}

TEST(TracebackTest, AFrameMayHaveAnyFileName) {
  const proto::Exception exception = Read(
                                         "Traceback (most recent call last):\n  File \"caf\xe9 "
                                         "\"1\".py\", line 7, in <module>\nOSError")
                                         .value();
  ASSERT_EQ(exception.stack().frames_size(), 1);
  EXPECT_EQ(exception.stack().frames(0).symbols(0).file(), R"(caf\xe9 "1".py)");
}

TEST(ErrorFileTest, RefusesDeepNesting) {
  EXPECT_EQ(ParseErrorFile(R"({"message": "OSError", "a": )" + std::string(100000, '[') +
                           std::string(100000, ']') + "}"),
            std::nullopt);
}

TEST(TracebackTest, ACauseThatWasNeverRaisedIsKeptAndAnEarlierTracebackIsNotTakenForIt) {
  const std::string chain =
      "OSError: full\n\nThe above exception was the direct cause of the following exception:\n\n"
      "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nValueError";
  for (const std::string& log : {chain, kFromLoader + ("\n" + chain)}) {
    EXPECT_THAT(Read(log).value().causes(), testing::ElementsAre("OSError: full"));
  }
}

}  // namespace
}  // namespace rankwatch

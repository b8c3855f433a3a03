#include "report/stack_text.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;

class StackTextTest : public testing::Test {
 protected:
  proto::Frame& Add(const std::string& function, const std::string& module = "app") {
    proto::Frame& frame = *thread.add_frames();
    frame.set_module(process.modules_size());
    frame.set_offset(0x10);
    process.add_modules()->set_path("/lib/" + module);
    if (!function.empty()) frame.add_symbols()->set_function(function);
    return frame;
  }

  proto::Process process;
  proto::Thread thread;
};

TEST_F(StackTextTest, CountsOmittedFramesIntoARecursion) {
  for (const char* name : {"a", "b", "a", "b", "a", "b", "a"}) Add(name);
  Add("a").set_omitted_before(1001);
  Add("main");
  EXPECT_THAT(FullStack(process, thread),
              ElementsAre("#0 a        app+0x10", "#1 b        app+0x10",
                          "   … 1007 frames repeating the 2 frames above", "#1009 main  app+0x10"));
}

TEST_F(StackTextTest, KeepsTheFaultAndTheProgramsCallButFoldsWhatIsBetween) {
  for (const char* name : {"pthread_kill", "raise", "abort", "malloc_printerr", "free"}) {
    Add(name, "libc.so.6");
  }
  Add("main");
  Add("__libc_start_main", "libc.so.6");
  Add("_start");
  EXPECT_THAT(BriefStack(process, thread, 16),
              ElementsAre("#0 pthread_kill  libc.so.6", "   … 3 frames in system libraries",
                          "#4 free          libc.so.6", "#5 main          app"));
  EXPECT_EQ(DescribePosition(process, thread), "main (app)");
}

TEST_F(StackTextTest, GivesTheBuildIdWhereThereIsNoName) {
  Add("", "libx.so");
  process.mutable_modules(0)->set_build_id("abcd");
  EXPECT_THAT(BriefStack(process, thread, 16), ElementsAre("#0 libx.so+0x10  build id abcd"));
}

TEST_F(StackTextTest, SurvivesAModuleIndexThatIsOutOfRange) {
  Add("").set_module(7);
  EXPECT_THAT(BriefStack(process, thread, 16), ElementsAre("#0 0x0  (in no file)"));
}

TEST_F(StackTextTest, StaysWithinItsLines) {
  for (int i = 0; i < 50; ++i) Add("f" + std::to_string(i));
  EXPECT_THAT(BriefStack(process, thread, 3),
              ElementsAre("#0 f0  app", "#1 f1  app", "   … more in the full report"));
}

}  // namespace
}  // namespace rankwatch

#include "signal/capture/memory_map.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(MemoryMapTest, ReadsPathsWithSpacesAndSkipsDamagedLines) {
  const MemoryMap map(
      "1000-2000 r-xp 00003000 08:01 77      /opt/my libs/a.so (deleted)\n"
      "junk\n"
      "0500-0600 rw-p 00000000 00:00 0\n"
      "4000-5000 rw-p 00000000 00:00 0 \n");
  ASSERT_EQ(map.mappings().size(), 2);
  const Mapping& library = *map.Find(0x1fff);
  EXPECT_EQ(library.path, "/opt/my libs/a.so");
  EXPECT_TRUE(library.deleted);
  EXPECT_EQ(library.file_offset, 0x3000);
  EXPECT_TRUE(map.IsExecutable(0x1000));
  EXPECT_EQ(map.Find(0x2000), nullptr);
  EXPECT_EQ(map.FindAtOrAbove(0x2000)->start, 0x4000);
  EXPECT_EQ(map.FindAtOrAbove(0x5000), nullptr);
}

}  // namespace
}  // namespace rankwatch

#include "runtime/training/snapshot.h"

#include "device/cpu/cpu_device.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class SnapshotTest : public testing::Test {
 protected:
  // Returns the error of restoring what was saved at `progress` and then changed.
  std::string ErrorOf(const Progress& progress, void (*change)(TensorFile&) = [](TensorFile&) {}) {
    Snapshot snapshot({});
    EXPECT_TRUE(snapshot.Take(stream, progress).ok());
    TensorFile file = snapshot.AsCheckpoint({});
    change(file);
    return std::string(Restore(file, {}, {}, stream).status().message());
  }

  std::shared_ptr<Device> device = OpenCpuDevice(std::make_shared<Halt>());
  Stream& stream = **device->CreateStream();
};

TEST_F(SnapshotTest, RefusesAPlaceThatTrainingCannotHaveReached) {
  EXPECT_EQ(ErrorOf({.step = 3, .sampler = {.epoch = 3}}), "");
  for (const Progress& progress :
       {Progress{.step = -1}, Progress{.sampler = {.position = -1}},
        Progress{.sampler = {.epoch = -1}}, Progress{.sampler = {.epoch = INT64_MAX}}}) {
    EXPECT_EQ(ErrorOf(progress), "its step, epoch or position is impossible");
  }
  EXPECT_EQ(ErrorOf({}, [](TensorFile& file) { file.tensors["trainer.step"].type = "F64"; }),
            "it lacks trainer.step");
}

TEST_F(SnapshotTest, RefusesOtherVersions) {
  EXPECT_EQ(ErrorOf({}, [](TensorFile& file) { file.metadata["format_version"] = "2"; }),
            "it is from a later version of rankwatch");
  EXPECT_EQ(ErrorOf({}, [](TensorFile& file) { file.metadata.erase("format_version"); }),
            "it has no valid format_version");
}

}  // namespace
}  // namespace rankwatch

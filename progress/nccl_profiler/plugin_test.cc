#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <map>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "progress/journal.h"
#include "progress/nccl_profiler/interface.h"
#include "progress/own_record.h"

namespace rankwatch {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

// The offsets in NCCL's own declarations.
static_assert(offsetof(nccl::EventV5, collective.channels) == 80);
static_assert(offsetof(nccl::EventV4, collective.type) == 72);
static_assert(offsetof(nccl::EventV4, transfer.peer) == 56);
static_assert(offsetof(nccl::EventV3, collective.details.count) == 72);
static_assert(offsetof(nccl::EventV3, transfer.details.peer) == 72);

constexpr uint64_t kId = 0xabc;

// The plug-in maps the same record for itself.
RankwatchRuntimeRecord& SharedRecord() {
  static RankwatchRuntimeRecord& shared = []() -> RankwatchRuntimeRecord& {
    const int file = memfd_create("record", 0);
    const RankwatchProgressRecord record = {.magic = RANKWATCH_PROGRESS_MAGIC};
    EXPECT_EQ(write(file, &record, sizeof(record)), sizeof(record));
    setenv(RANKWATCH_PROGRESS_VARIABLE, absl::StrCat("0:/proc/self/fd/", file).c_str(), 1);
    return OwnRecord().runtime;
  }();
  return shared;
}

template <typename Version>
class PluginTest : public testing::Test {
 protected:
  static constexpr int kVersion = Version::value;
  using Profiler =
      std::tuple_element_t<kVersion - 3,
                           std::tuple<nccl::ProfilerV3, nccl::ProfilerV4, nccl::ProfilerV5>>;
  using Event =
      std::tuple_element_t<kVersion - 3, std::tuple<nccl::EventV3, nccl::EventV4, nccl::EventV5>>;

  void SetUp() override {
    record = {};
    void* library = dlopen("progress/nccl_profiler/librankwatch_nccl_profiler.so", RTLD_NOW);
    ASSERT_NE(library, nullptr) << dlerror();
    plugin =
        static_cast<Profiler*>(dlsym(library, absl::StrCat("ncclProfiler_v", kVersion).c_str()));
    ASSERT_NE(plugin, nullptr);
    int mask = 0;
    if constexpr (kVersion == 3) plugin->init(&context, &mask);
    if constexpr (kVersion == 4) plugin->init(&context, &mask, "name", kId, 1, 2, 0, nullptr);
    if constexpr (kVersion == 5) plugin->init(&context, kId, &mask, nullptr, 1, 2, 0, nullptr);
    EXPECT_EQ(mask, 0b1000111);
  }
  void TearDown() override { plugin->finalize(context); }

  void* Start(Event event) {
    void* handle = nullptr;
    EXPECT_EQ(plugin->start_event(context, &handle, &event), 0);
    return handle;
  }

  template <typename Details>
  static auto Wrap(const Details& details) {
    if constexpr (kVersion == 3) {
      return nccl::WithCommunicator<Details>{nullptr, kId, details};
    } else {
      return details;
    }
  }

  void* Launch(const char* function = "AllReduce") {
    void* launch = Start({.kind = nccl::kLaunchEvent});
    if (launch == nullptr) return nullptr;  // As NCCL 2.26 does.
    void* handle = Start(
        {.kind = nccl::kCollectiveEvent,
         .collective = Wrap(nccl::Collective{
             .function = function, .count = 8, .root = 1, .type = "ncclFloat16", .channels = 2})});
    plugin->stop_event(handle);
    plugin->stop_event(launch);
    return handle;
  }

  void* StartChannel(void* parent) {
    return Start({.kind = nccl::kChannelEvent, .parent = parent});
  }

  void RunKernel(void* parent) {
    for (void* channel : {StartChannel(parent), StartChannel(parent)}) plugin->stop_event(channel);
  }

  std::vector<std::string> Entries() const {
    constexpr const char* kStates[] = {"queued", "running", "done", "aborted"};
    std::map<uint64_t, std::string> ordered;
    for (const RankwatchCollective& entry : record.collectives) {
      if (entry.order == 0) continue;
      EXPECT_STREQ(entry.communicator, "nccl-00000abc");
      ordered[entry.order] =
          absl::StrCat(entry.sequence, " ", Describe(std::bit_cast<Call>(entry.call)), " ",
                       kStates[entry.state]);
    }
    std::vector<std::string> entries;
    entries.reserve(ordered.size());
    for (const auto& [order, text] : ordered) entries.push_back(text);
    return entries;
  }

  RankwatchRuntimeRecord& record = SharedRecord();
  Profiler* plugin = nullptr;
  void* context = nullptr;
};

using Versions = testing::Types<std::integral_constant<int, 3>, std::integral_constant<int, 4>,
                                std::integral_constant<int, 5>>;
TYPED_TEST_SUITE(PluginTest, Versions);

TYPED_TEST(PluginTest, ACallIsDoneOnlyWhenAllItsChannelsAre) {
  void* call = this->Launch("Broadcast");
  EXPECT_THAT(this->Entries(), ElementsAre("1 broadcast(8 f16, root 1) queued"));
  void* first = this->StartChannel(call);
  // Version 3 does not say how many there will be.
  void* second = this->kVersion == 3 ? this->StartChannel(call) : nullptr;
  this->plugin->stop_event(first);
  EXPECT_THAT(this->Entries(), ElementsAre("1 broadcast(8 f16, root 1) running"));
  this->plugin->stop_event(second != nullptr ? second : this->StartChannel(call));
  EXPECT_THAT(this->Entries(), ElementsAre("1 broadcast(8 f16, root 1) done"));
  EXPECT_EQ(this->record.state, 0);
}

TYPED_TEST(PluginTest, CountsTransfersApartAndFinishesCallsThatNeverReport) {
  this->Launch("AllGather");
  void* receive =
      this->Start({.kind = nccl::kTransferEvent,
                   .transfer = this->Wrap(nccl::Transfer{
                       .function = "Recv", .type = "ncclInt8", .count = 3, .peer = 1})});
  this->StartChannel(receive);
  EXPECT_THAT(this->Entries(),
              ElementsAre("1 all_gather(8 f16) queued", "1 receive(3 u8, from 1) running"));
  void* last = this->Launch();
  this->StartChannel(last);
  this->plugin->finalize(std::exchange(this->context, nullptr));
  this->RunKernel(last);
  EXPECT_THAT(this->Entries(),
              ElementsAre("1 all_gather(8 f16) done", "1 receive(3 u8, from 1) done",
                          "2 all_reduce(8 f16, unknown) aborted"));
}

TYPED_TEST(PluginTest, ShowsTheRunningCallHoweverFarAheadTheHostIs) {
  std::vector<void*> calls(5000);
  for (void*& call : calls) call = this->Launch("AllGather");
  for (int i = 0; i < 100; ++i) this->RunKernel(calls[i]);
  this->StartChannel(calls[100]);
  EXPECT_THAT(this->Entries(), Contains("100 all_gather(8 f16) done"));
  EXPECT_THAT(this->Entries(), Contains("101 all_gather(8 f16) running"));
  for (void* call : calls) this->RunKernel(call);
  this->Launch("AllGather");
  EXPECT_EQ(this->Entries().back(), "5001 all_gather(8 f16) queued");
}

TYPED_TEST(PluginTest, LeavesTheRuntimesRecordAlone) {
  this->record.state = 1;
  this->RunKernel(this->Launch());
  EXPECT_THAT(this->Entries(), IsEmpty());
}

}  // namespace
}  // namespace rankwatch

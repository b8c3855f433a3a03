// The input is a row of packets. Each follows two bytes of its size, and one that says how often it
// is repeated, which lets a short input reach the limits.

#include <cstring>

#include "absl/log/check.h"
#include "launcher/agent/capture/shim_message.h"
#include "tests/fuzz/fuzz.h"

namespace rankwatch {

void Fuzz(std::string_view input) {
  using Progress = ShimMessageReader::Progress;
  ShimMessage message;
  ShimMessageReader reader(message);
  Progress progress = Progress::kIncomplete;
  while (input.size() >= 3 && progress == Progress::kIncomplete) {
    uint16_t size = 0;
    std::memcpy(&size, input.data(), sizeof(size));
    const int repeats = static_cast<uint8_t>(input[2]);
    std::string packet(input.substr(3, size));
    input.remove_prefix(3 + packet.size());
    packet.resize(size, 'x');
    for (int i = 0; i <= repeats * 8 && progress == Progress::kIncomplete; ++i) {
      progress = reader.Add(packet);
    }
  }
  const proto::FaultSnapshot& snapshot = message.snapshot;
  CHECK_LE(snapshot.stack().size(), shim::kMaxStackBytes);
  CHECK_LE(snapshot.maps().size(), shim::kMaxMapsBytes);
  CHECK_LE(snapshot.abort_message().size(), shim::kMaxPayloadBytes);
  if (progress != Progress::kComplete) return;
  CHECK(message.event <= shim::Event::kNestedLauncher);
  CHECK(snapshot.signal().number() >= 0 && snapshot.signal().number() < NSIG);
  CHECK_EQ(snapshot.registers_size(), NGREG);
  CHECK_EQ((snapshot.thread_name() + snapshot.abort_message()).find('\0'), std::string::npos);
  // The capture helper has to be able to read it.
  CHECK(proto::FaultSnapshot().ParseFromString(snapshot.SerializeAsString()));
}

}  // namespace rankwatch

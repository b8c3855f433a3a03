// Ends a rank's use of its back ends and its device. Any of it can block inside a library, so each
// step runs under a deadline, on a thread that can be left behind.

#ifndef RANKWATCH_RUNTIME_DRAIN_H_
#define RANKWATCH_RUNTIME_DRAIN_H_

#include <memory>
#include <string>
#include <vector>

#include "collectives/backend.h"

namespace rankwatch {

using Backends = std::vector<std::shared_ptr<Backend>>;

// Aborts the communicators and waits for the streams. The halt must be raised. Returns why that is
// incomplete, or an empty string.
std::string AbortAndDrain(const Backends& backends, const std::shared_ptr<Device>& device);

// For idle back ends. `together` means that all other ranks are closing too; if not, they are
// aborted. Returns false if that is stuck, as does the next.
bool CloseBackends(const Backends& backends, bool together);

bool FreeDevice(const std::shared_ptr<Device>& device);

}  // namespace rankwatch

#endif  // RANKWATCH_RUNTIME_DRAIN_H_

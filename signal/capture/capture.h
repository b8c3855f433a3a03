#ifndef RANKWATCH_SIGNAL_CAPTURE_CAPTURE_H_
#define RANKWATCH_SIGNAL_CAPTURE_CAPTURE_H_

#include <functional>

#include "proto/helper.pb.h"

namespace rankwatch {

// Freezes all targets, unwinds every thread of each in order, and lets them go. `emit` is called
// once per target with whatever could be had, and the reasons for the rest. Native frames have a
// module and an offset, but no names yet. Python frames follow the evaluator that runs them.
//
// With `briefly`, one target is held at a time, and only while its registers, stacks and Python
// frames are copied. Otherwise all are held to the end, and `paused_us` counts up to their `emit`.
//
// This can block for as long as a file system or a target does: run it in a disposable process.
void Capture(const proto::CaptureRequest& request,
             const std::function<void(proto::CapturedProcess)>& emit);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_CAPTURE_H_

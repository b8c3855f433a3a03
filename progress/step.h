#ifndef RANKWATCH_PROGRESS_STEP_H_
#define RANKWATCH_PROGRESS_STEP_H_

#include <cstdint>

namespace rankwatch {

// Tells the launcher which step this rank is working on, so that a report can say when it failed.
// A fault that --inject has staged for this step happens in here. After the first call this is one
// store to memory. It does nothing outside the launcher. Thread-safe.
void ReportStep(int64_t step);

// Declares that the job's work is done and saved. A failure after this is still reported, but the
// job is not restarted. It does nothing outside the launcher. Thread-safe.
void ReportDone();

}  // namespace rankwatch

#endif  // RANKWATCH_PROGRESS_STEP_H_

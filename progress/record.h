// The record in which a rank reports its progress: plain C, for use from any language. It lives in
// memory shared with the launcher, so a report costs no system call and survives SIGKILL.
//
// The variable RANKWATCH_PROGRESS holds "OFFSET:PATH". A rank maps the record at that offset of
// that file, shared and writable, and checks `magic`. Later versions only append fields.

#ifndef RANKWATCH_PROGRESS_RECORD_H_
#define RANKWATCH_PROGRESS_RECORD_H_

#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#define RANKWATCH_PROGRESS_VARIABLE "RANKWATCH_PROGRESS"
#define RANKWATCH_PROGRESS_MAGIC 0x52505752u  // "RWPR"
#define RANKWATCH_PROGRESS_VERSION 1u

struct RankwatchProgressRecord {
  // Written by the launcher.
  uint32_t magic;
  uint32_t version;
  // Written by the rank, in one store: the step that it is working on, or -1 before the first.
  int64_t step;
};

#endif  // RANKWATCH_PROGRESS_RECORD_H_

#ifndef RANKWATCH_TESTS_BROKER_MAKE_ID_H_
#define RANKWATCH_TESTS_BROKER_MAKE_ID_H_

#include <string>

#include "absl/status/statusor.h"

// From NCCL or from a random source, depending on what the program is linked with.
absl::StatusOr<std::string> MakeId();

#endif  // RANKWATCH_TESTS_BROKER_MAKE_ID_H_

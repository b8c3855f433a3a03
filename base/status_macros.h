#ifndef RANKWATCH_BASE_STATUS_MACROS_H_
#define RANKWATCH_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

// Returns from the calling function if `expression`, an absl::Status, is an error.
#define RW_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status rw_status = (expression); !rw_status.ok()) return rw_status; \
  } while (false)

// Assigns the value of `expression`, an absl::StatusOr, to `target`, or returns its error.
#define RW_ASSIGN_OR_RETURN(target, expression) \
  RW_INTERNAL_ASSIGN(RW_INTERNAL_JOIN(rw_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RW_INTERNAL_ASSIGN(result, target, expression) \
  auto result = (expression);                          \
  if (!result.ok()) return result.status();            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define RW_INTERNAL_JOIN(a, b) RW_INTERNAL_PASTE(a, b)
#define RW_INTERNAL_PASTE(a, b) a##b

#endif  // RANKWATCH_BASE_STATUS_MACROS_H_

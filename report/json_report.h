#ifndef RANKWATCH_REPORT_JSON_REPORT_H_
#define RANKWATCH_REPORT_JSON_REPORT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"

namespace rankwatch {

// Changes only when an older reader would misread a report; added fields do not count.
inline constexpr int kReportFormatVersion = 1;

absl::StatusOr<std::string> RenderJsonReport(const proto::Report& report);

// Reads what this or any earlier release wrote, and skips fields that it does not know.
absl::StatusOr<proto::Report> ParseJsonReport(std::string_view json);

}  // namespace rankwatch

#endif  // RANKWATCH_REPORT_JSON_REPORT_H_

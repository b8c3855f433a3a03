#include "base/text.h"
#include "tests/broker/make_id.h"

absl::StatusOr<std::string> MakeId() { return rankwatch::RandomHex(16); }

#ifndef RANKWATCH_PROTO_TESTING_H_
#define RANKWATCH_PROTO_TESTING_H_

#include <string_view>

#include "absl/log/check.h"
#include "google/protobuf/text_format.h"

namespace rankwatch {

template <typename Message>
Message ParseText(std::string_view text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

}  // namespace rankwatch

#endif  // RANKWATCH_PROTO_TESTING_H_

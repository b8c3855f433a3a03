// Linked into every program under --config=tsan.

// Under TSan, the headers of Protocol Buffers add a byte to each message, and read it. The
// library's own Struct and Value were built without it, so that read lies past their end.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return "race:google/protobuf/struct.pb.h\n";
}

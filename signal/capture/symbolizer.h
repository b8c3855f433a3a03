#ifndef RANKWATCH_SIGNAL_CAPTURE_SYMBOLIZER_H_
#define RANKWATCH_SIGNAL_CAPTURE_SYMBOLIZER_H_

#include <functional>
#include <string>

#include "proto/helper.pb.h"

namespace rankwatch {

// Names the offsets of each module, from its file and from separate debug files. Those are found by
// build id or debug link, beside the module and in the colon-separated `debug_folders`.
//
// Debug information can be slow to read, so `emit` gets every module with names alone first, and
// then again, with lines and inlined calls, where there are any. An offset outside every symbol
// stays unnamed, as does a module whose file no longer has the captured build id.
//
// This can take much time and memory: run it in a disposable process.
void Symbolize(const proto::SymbolizeRequest& request, const std::string& debug_folders,
               const std::function<void(const proto::ModuleSymbols&)>& emit);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_SYMBOLIZER_H_

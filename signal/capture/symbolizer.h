#ifndef RANKWATCH_SIGNAL_CAPTURE_SYMBOLIZER_H_
#define RANKWATCH_SIGNAL_CAPTURE_SYMBOLIZER_H_

#include <functional>
#include <string>

#include "proto/helper.pb.h"

namespace rankwatch {

// Names the offsets of each module, from its file or from another with the same build id, so that
// it also works later and on another machine. module_files.h describes `debug_folders`. For Python
// frames, whose module is a source file and whose offset a line, it reads the text of that line.
//
// Debug information can be slow to read, so `emit` gets every module with names alone first, and
// then again, with lines and inlined calls, where there are any. An offset outside every symbol
// stays unnamed, as does a module for which no file has the captured build id.
//
// This can take much time and memory: run it in a disposable process.
void Symbolize(const proto::SymbolizeRequest& request, const std::string& debug_folders,
               const std::function<void(const proto::ModuleSymbols&)>& emit);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_SYMBOLIZER_H_

#ifndef RANKWATCH_SIGNAL_CAPTURE_DEBUG_INFO_H_
#define RANKWATCH_SIGNAL_CAPTURE_DEBUG_INFO_H_

#include <elfutils/libdw.h>

#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// Returns a name that is not mangled as it is.
std::string Demangle(const char* name);

// The functions that DWARF places at `address`, each with its file and line: those inlined first,
// the real one last. Empty if `dwarf` does not cover the address. A name may be empty.
std::vector<proto::Symbol> LookUpSource(Dwarf* dwarf, Dwarf_Addr address);

}  // namespace rankwatch

#endif  // RANKWATCH_SIGNAL_CAPTURE_DEBUG_INFO_H_

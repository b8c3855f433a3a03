#include "signal/capture/debug_info.h"

#include <cxxabi.h>
#include <dwarf.h>

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace rankwatch {
namespace {

constexpr int kMaxNesting = 256;

template <typename T>
using Malloced = std::unique_ptr<T, void (*)(void*)>;

std::optional<Dwarf_Word> Number(Dwarf_Die die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  if (dwarf_formudata(dwarf_attr(&die, name, &attribute), &value) != 0) return std::nullopt;
  return value;
}

// The entry that sits in the function's class or namespace.
Dwarf_Die Declaration(Dwarf_Die die) {
  for (int depth = 0; depth < kMaxNesting; ++depth) {
    Dwarf_Attribute link;
    if (dwarf_attr(&die, DW_AT_abstract_origin, &link) == nullptr &&
        dwarf_attr(&die, DW_AT_specification, &link) == nullptr) {
      break;
    }
    if (dwarf_formref_die(&link, &die) == nullptr) break;
  }
  return die;
}

// GCC gives no linkage name to lambdas and to functions private to a file, so those are named
// from the scopes around them.
std::string FunctionName(Dwarf_Die function, int depth = 0) {
  for (const unsigned kind : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name}) {
    Dwarf_Attribute attribute;
    if (const char* name = dwarf_formstring(dwarf_attr_integrate(&function, kind, &attribute))) {
      return Demangle(name);
    }
  }
  const char* own_name = dwarf_diename(&function);
  if (own_name == nullptr) return "";
  std::string name = own_name;
  Dwarf_Die declaration = Declaration(function);
  Dwarf_Die* scopes = nullptr;
  const int count = dwarf_getscopes_die(&declaration, &scopes);
  const Malloced<Dwarf_Die> owner(count > 0 ? scopes : nullptr, std::free);
  for (int i = 1; i < count && depth < kMaxNesting; ++i) {
    const int tag = dwarf_tag(&scopes[i]);
    if (tag == DW_TAG_subprogram) {
      const std::string outer = FunctionName(scopes[i], depth + 1);
      return absl::StrCat(outer,
                          absl::StrContains(outer, '(') || outer.ends_with("<lambda>") ? "" : "()",
                          "::", name);
    }
    const bool is_class = tag == DW_TAG_class_type || tag == DW_TAG_structure_type;
    if (!is_class && tag != DW_TAG_namespace) continue;
    if (const char* scope = dwarf_diename(&scopes[i])) {
      name = absl::StrCat(scope, "::", name);
    } else if (is_class && name.starts_with("operator()")) {
      name = "<lambda>";
    }
  }
  return name;
}

std::optional<Dwarf_Die> FindFunction(Dwarf_Die unit, Dwarf_Addr address) {
  // Most are at the top, and skipping the rest matters in the huge units of link-time optimization.
  Dwarf_Die child;
  for (int end = dwarf_child(&unit, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    if (dwarf_tag(&child) == DW_TAG_subprogram && dwarf_haspc(&child, address) == 1) return child;
  }
  // Not dwarf_getscopes, which skips a lambda's body: it is nested in a function that does not
  // contain the address.
  struct Search {
    Dwarf_Addr address;
    std::optional<Dwarf_Die> found;
  } search = {address};
  dwarf_getfuncs(
      &unit,
      [](Dwarf_Die* function, void* argument) -> int {
        Search& search = *static_cast<Search*>(argument);
        if (dwarf_haspc(function, search.address) != 1) return DWARF_CB_OK;
        search.found = *function;
        return DWARF_CB_ABORT;
      },
      &search, 0);
  return search.found;
}

// Appends the inlined calls at `address` below `parent`, outermost first.
bool FindInlinedCalls(Dwarf_Die parent, Dwarf_Addr address, int depth,
                      std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  if (depth == kMaxNesting || dwarf_child(&parent, &child) != 0) return false;
  do {
    const int tag = dwarf_tag(&child);
    if (tag == DW_TAG_inlined_subroutine && dwarf_haspc(&child, address) == 1) {
      calls.push_back(child);
      FindInlinedCalls(child, address, depth + 1, calls);
      return true;
    }
    if (tag == DW_TAG_lexical_block && FindInlinedCalls(child, address, depth + 1, calls)) {
      return true;
    }
  } while (dwarf_siblingof(&child, &child) == 0);
  return false;
}

proto::Symbol Location(const char* file, Dwarf_Word line) {
  proto::Symbol symbol;
  if (file != nullptr) {
    // Bazel compiles in a folder of that name.
    const std::filesystem::path path = absl::StripPrefix(file, "/proc/self/cwd/");
    symbol.set_file(ToValidUtf8(path.lexically_normal().string()));
    symbol.set_line(static_cast<int>(line));
  }
  return symbol;
}

proto::Symbol CallSite(Dwarf_Die unit, Dwarf_Die call) {
  Dwarf_Files* files = nullptr;
  const std::optional<Dwarf_Word> index = Number(call, DW_AT_call_file);
  if (!index || dwarf_getsrcfiles(&unit, &files, nullptr) != 0) return {};
  return Location(dwarf_filesrc(files, *index, nullptr, nullptr),
                  Number(call, DW_AT_call_line).value_or(0));
}

}  // namespace

std::string Demangle(const char* name) {
  // The demangler would read a C function called "f" as the type float.
  if (!std::string_view(name).starts_with("_Z")) return name;
  const Malloced<char> demangled(abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return demangled ? demangled.get() : name;
}

std::vector<proto::Symbol> LookUpSource(Dwarf* dwarf, Dwarf_Addr address) {
  Dwarf_Die unit;
  if (dwarf_addrdie(dwarf, address, &unit) == nullptr) return {};
  proto::Symbol location;
  int number = 0;
  if (Dwarf_Line* line = dwarf_getsrc_die(&unit, address); dwarf_lineno(line, &number) == 0) {
    location = Location(dwarf_linesrc(line, nullptr, nullptr), number);
  }
  // With -gsplit-dwarf the functions are in a file of their own.
  Dwarf_Die split = {};
  uint8_t type = 0;
  dwarf_cu_info(unit.cu, nullptr, &type, nullptr, &split, nullptr, nullptr, nullptr);
  if (type == DW_UT_skeleton && split.addr != nullptr) unit = split;

  const std::optional<Dwarf_Die> function = FindFunction(unit, address);
  if (!function) return {location};
  std::vector<Dwarf_Die> calls = {*function};
  FindInlinedCalls(*function, address, 0, calls);
  std::vector<proto::Symbol> symbols;
  for (const Dwarf_Die& call : calls | std::views::reverse) {
    location.set_function(ToValidUtf8(FunctionName(call)));
    symbols.push_back(location);
    location = CallSite(unit, call);
  }
  return symbols;
}

}  // namespace rankwatch

#include "signal/capture/symbolizer.h"

#include <elfutils/libdwfl.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "signal/capture/debug_info.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxNameCharacters = 4000;

// One module's file, at the addresses that the file itself uses.
struct ModuleFile {
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session;
  Dwfl_Module* module;
};

absl::StatusOr<ModuleFile> Open(const proto::Module& wanted, const Dwfl_Callbacks& callbacks) {
  if (!wanted.gap().empty()) return absl::FailedPreconditionError(wanted.gap());
  if (!wanted.path().starts_with('/')) return absl::NotFoundError("it has no file");
  ModuleFile file = {.session = {dwfl_begin(&callbacks), dwfl_end}};
  const char* path = wanted.path().c_str();
  file.module = dwfl_report_elf(file.session.get(), path, path, -1, 0, true);
  if (file.module == nullptr || dwfl_report_end(file.session.get(), nullptr, nullptr) != 0) {
    return absl::NotFoundError(absl::StrCat("its file cannot be read: ", dwfl_errmsg(-1)));
  }
  const unsigned char* id = nullptr;
  GElf_Addr unused = 0;
  const size_t size = std::max(dwfl_module_build_id(file.module, &id, &unused), 0);
  if (absl::BytesToHexString({reinterpret_cast<const char*>(id), size}) != wanted.build_id()) {
    return absl::FailedPreconditionError("its file was replaced after it was loaded");
  }
  return file;
}

// Of aliases such as `read` and `__GI___libc_read`, prefers the one that people write.
bool IsBetterName(std::string_view name, std::string_view other) {
  const auto rank = [](std::string_view text) {
    return std::tuple(text.find_first_not_of('_'), text.size());
  };
  return other.empty() || rank(name) < rank(other);
}

// One pass over the symbol table for all offsets. libdwfl would make a pass for each, and
// libtorch has hundreds of thousands of symbols.
void AddNames(Dwfl_Module* module, proto::ModuleSymbols& symbols) {
  auto& frames = *symbols.mutable_frames();
  std::sort(frames.pointer_begin(), frames.pointer_end(),
            [](const auto* a, const auto* b) { return a->offset() < b->offset(); });
  std::vector<uint64_t> offsets;
  for (const proto::Frame& frame : frames) offsets.push_back(frame.offset());

  std::vector<std::string_view> names(offsets.size());
  const int count = dwfl_module_getsymtab(module);
  for (int i = 1; i < count; ++i) {
    GElf_Sym symbol;
    GElf_Addr start = 0;
    const char* name =
        dwfl_module_getsym_info(module, i, &symbol, &start, nullptr, nullptr, nullptr);
    if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    for (auto offset = std::ranges::lower_bound(offsets, start);
         offset != offsets.end() && *offset - start < symbol.st_size; ++offset) {
      std::string_view& best = names[offset - offsets.begin()];
      const std::string_view unversioned(name, strcspn(name, "@"));
      if (IsBetterName(unversioned, best)) best = unversioned;
    }
  }
  for (int i = 0; i < frames.size(); ++i) {
    if (names[i].empty()) {
      symbols.mutable_module()->set_gap(
          "it is stripped, at least in part, and no debug file was found");
    } else {
      frames[i].add_symbols()->set_function(
          Ellipsize(ToValidUtf8(Demangle(std::string(names[i]).c_str())), kMaxNameCharacters));
    }
  }
}

// Returns whether the module has debug information.
bool AddSources(Dwfl_Module* module, proto::ModuleSymbols& symbols) {
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module, &bias);
  if (dwarf == nullptr) return false;
  for (proto::Frame& frame : *symbols.mutable_frames()) {
    std::vector<proto::Symbol> found = LookUpSource(dwarf, frame.offset() - bias);
    if (found.empty()) continue;
    // The symbol table's name has the parameters, even of a function private to its file.
    if (frame.symbols_size() > 0) found.back().set_function(frame.symbols(0).function());
    frame.clear_symbols();
    for (proto::Symbol& symbol : found) {
      symbol.set_function(Ellipsize(symbol.function(), kMaxNameCharacters));
      *frame.add_symbols() = std::move(symbol);
    }
  }
  return true;
}

}  // namespace

void Symbolize(const proto::SymbolizeRequest& request, const std::string& debug_folders,
               const std::function<void(const proto::ModuleSymbols&)>& emit) {
  // "+" has a debug link's checksum verified; the first two entries are relative to the module.
  std::string search_path = absl::StrCat("+:.debug:", debug_folders);
  char* search_path_pointer = search_path.data();
  const Dwfl_Callbacks callbacks = {.find_elf = dwfl_build_id_find_elf,
                                    .find_debuginfo = dwfl_standard_find_debuginfo,
                                    .section_address = dwfl_offline_section_address,
                                    .debuginfo_path = &search_path_pointer};

  std::vector<std::pair<ModuleFile, proto::ModuleSymbols>> opened;
  for (proto::ModuleSymbols symbols : request.modules()) {
    absl::StatusOr<ModuleFile> file = Open(symbols.module(), callbacks);
    if (file.ok()) {
      AddNames(file->module, symbols);
      opened.emplace_back(*std::move(file), symbols);
    } else {
      symbols.mutable_module()->set_gap(ToValidUtf8(file.status().message()));
    }
    emit(symbols);
  }
  for (auto& [file, symbols] : opened) {
    if (AddSources(file.module, symbols)) emit(symbols);
    file.session.reset();
  }
}

}  // namespace rankwatch

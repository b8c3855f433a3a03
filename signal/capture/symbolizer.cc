#include "signal/capture/symbolizer.h"

#include <elfutils/libdwfl.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/text.h"
#include "signal/capture/debug_info.h"
#include "signal/capture/module_files.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxNameCharacters = 4000;
constexpr size_t kMaxSourceBytes = size_t{4} << 20;
constexpr size_t kMaxSourceCharacters = 300;

// One module's file, at the addresses that the file itself uses.
struct ModuleFile {
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session;
  Dwfl_Module* module;
};

absl::StatusOr<ModuleFile> Open(const proto::Module& wanted, const std::string& debug_folders) {
  // OpenModuleFile has looked for debug files by build id. Without one, libdwfl can still check the
  // one that a debug link names against the link's checksum.
  static constexpr Dwfl_Callbacks kFollowLink = {.find_debuginfo = dwfl_standard_find_debuginfo};
  static constexpr Dwfl_Callbacks kLookNoFurther = {.find_debuginfo = [](auto...) { return -1; }};
  absl::StatusOr<UniqueFd> fd = OpenModuleFile(wanted, debug_folders);
  if (!fd.ok()) return fd.status();
  ModuleFile file = {
      .session = {dwfl_begin(wanted.build_id().empty() ? &kFollowLink : &kLookNoFurther),
                  dwfl_end}};
  const char* path = wanted.path().c_str();
  file.module = dwfl_report_elf(file.session.get(), path, path, fd->get(), 0, true);
  if (file.module != nullptr) fd->Release();
  if (file.module == nullptr || dwfl_report_end(file.session.get(), nullptr, nullptr) != 0) {
    return absl::NotFoundError(absl::StrCat("its file cannot be read: ", dwfl_errmsg(-1)));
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

// For a Python file, whose offsets are line numbers.
void AddSourceLines(proto::ModuleSymbols& symbols) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(symbols.module().path(), ignored)) return;
  const std::string text = ReadFile(symbols.module().path(), kMaxSourceBytes).value_or("");
  const std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  for (proto::Frame& frame : *symbols.mutable_frames()) {
    if (frame.offset() == 0 || frame.offset() > lines.size()) continue;
    const std::string_view line = absl::StripAsciiWhitespace(lines[frame.offset() - 1]);
    frame.add_symbols()->set_source(Ellipsize(ToValidUtf8(line), kMaxSourceCharacters));
  }
}

}  // namespace

void Symbolize(const proto::SymbolizeRequest& request, const std::string& debug_folders,
               const std::function<void(const proto::ModuleSymbols&)>& emit) {
  std::vector<std::pair<ModuleFile, proto::ModuleSymbols>> opened;
  for (proto::ModuleSymbols symbols : request.modules()) {
    if (!symbols.frames().empty() && symbols.frames(0).python()) {
      AddSourceLines(symbols);
    } else if (absl::StatusOr<ModuleFile> file = Open(symbols.module(), debug_folders); file.ok()) {
      symbols.mutable_module()->clear_gap();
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

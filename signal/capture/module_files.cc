#include "signal/capture/module_files.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace rankwatch {
namespace {

enum class Contents { kExportsOnly, kNames, kLines };

struct ElfFile {
  UniqueFd fd;
  std::string build_id;
  std::string debug_link;
  Contents contents = Contents::kExportsOnly;
};

Contents ContentsOf(Elf* elf) {
  Contents contents = Contents::kExportsOnly;
  size_t names = 0;
  elf_getshdrstrndx(elf, &names);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type == SHT_NOBITS) continue;
    if (header.sh_type == SHT_SYMTAB) contents = Contents::kNames;
    const char* name = elf_strptr(elf, names, header.sh_name);
    if (name != nullptr && std::string_view(name).ends_with("debug_info")) return Contents::kLines;
  }
  return contents;
}

std::optional<ElfFile> Inspect(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  ElfFile file = {.fd = UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK))};
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file.fd.get(), ELF_C_READ_MMAP, nullptr),
                                                elf_end);
  if (elf == nullptr || elf_kind(elf.get()) != ELF_K_ELF) return std::nullopt;
  const void* id = nullptr;
  if (const ssize_t size = dwelf_elf_gnu_build_id(elf.get(), &id); size > 0) {
    file.build_id =
        absl::BytesToHexString({static_cast<const char*>(id), static_cast<size_t>(size)});
  }
  GElf_Word checksum = 0;
  if (const char* link = dwelf_elf_gnu_debuglink(elf.get(), &checksum)) file.debug_link = link;
  file.contents = ContentsOf(elf.get());
  return file;
}

std::vector<std::string> OtherPlaces(const proto::Module& module, std::string link,
                                     std::string_view debug_folders) {
  const std::string_view id = module.build_id();
  if (id.size() <= 2) return {};
  const std::string_view name = BaseName(module.path());
  const std::string home = module.path().substr(0, module.path().size() - name.size());
  if (link.empty()) link = absl::StrCat(name, ".debug");
  std::vector<std::string> places;
  if (!home.empty()) places = {home + link, absl::StrCat(home, ".debug/", link)};
  for (const std::string_view folder : absl::StrSplit(debug_folders, ':', absl::SkipEmpty())) {
    const std::string by_id =
        absl::StrCat(folder, "/.build-id/", id.substr(0, 2), "/", id.substr(2));
    const std::string by_name = absl::StrCat(folder, "/", name);
    places.insert(places.end(),
                  {by_id + ".debug", by_id, by_name + ".debug", by_name, std::string(folder),
                   absl::StrCat(folder, "/", link), absl::StrCat(folder, home, link)});
  }
  return places;
}

}  // namespace

absl::StatusOr<UniqueFd> OpenModuleFile(const proto::Module& module,
                                        std::string_view debug_folders) {
  if (module.build_id().empty() && !module.gap().empty()) {
    return absl::FailedPreconditionError(module.gap());
  }
  const bool has_file = module.path().starts_with('/');
  std::optional<ElfFile> best = has_file ? Inspect(module.path()) : std::nullopt;
  const bool replaced = best && best->build_id != module.build_id();
  if (replaced) best.reset();
  for (const std::string& place :
       OtherPlaces(module, best ? best->debug_link : "", debug_folders)) {
    if (best && best->contents == Contents::kLines) break;
    std::optional<ElfFile> file = Inspect(place);
    if (file && file->build_id == module.build_id() && (!best || file->contents > best->contents)) {
      best = std::move(file);
    }
  }
  if (best) return std::move(best->fd);
  if (replaced) return absl::FailedPreconditionError("its file was replaced after it was loaded");
  return absl::NotFoundError(has_file ? "its file cannot be read" : "it has no file");
}

}  // namespace rankwatch

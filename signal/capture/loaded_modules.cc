#include "signal/capture/loaded_modules.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/escaping.h"

namespace rankwatch {
namespace {

constexpr int kMaxSegments = 256;
constexpr uint64_t kMaxNoteBytes = 65536;
constexpr uint32_t kMaxBuildIdBytes = 64;
constexpr int kMaxDynamicEntries = 1024;
constexpr uint64_t kMaxChainLength = 256;

std::vector<Elf64_Phdr> ReadSegments(Memory& memory, uint64_t start) {
  const auto header = memory.Read<Elf64_Ehdr>(start);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
      header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_phnum > kMaxSegments) {
    return {};
  }
  std::vector<Elf64_Phdr> segments(header->e_phnum);
  if (!memory.ReadBytes(start + header->e_phoff, segments.data(),
                        segments.size() * sizeof(Elf64_Phdr))) {
    return {};
  }
  return segments;
}

std::string ReadBuildId(Memory& memory, const Elf64_Phdr& notes, uint64_t bias) {
  const uint64_t alignment = notes.p_align == 8 ? 8 : 4;
  const auto align = [&](uint64_t value) { return (value + alignment - 1) & ~(alignment - 1); };
  const uint64_t start = bias + notes.p_vaddr;
  for (uint64_t offset = 0; offset < std::min(notes.p_filesz, kMaxNoteBytes);) {
    const auto note = memory.Read<Elf64_Nhdr>(start + offset);
    if (!note) break;
    const uint64_t description = align(offset + sizeof(Elf64_Nhdr) + note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof(ELF_NOTE_GNU) &&
        note->n_descsz <= kMaxBuildIdBytes) {
      std::string id(note->n_descsz, '\0');
      if (memory.ReadBytes(start + description, id.data(), id.size())) {
        return absl::BytesToHexString(id);
      }
    }
    offset = align(description + note->n_descsz);
  }
  return "";
}

// The address of a table that the dynamic section names, or 0.
uint64_t FindTable(Memory& memory, const LoadedModule& module, int64_t tag) {
  for (int i = 0; i < kMaxDynamicEntries; ++i) {
    const auto entry = memory.Read<Elf64_Dyn>(module.dynamic + i * sizeof(Elf64_Dyn));
    if (!entry || entry->d_tag == DT_NULL) break;
    // glibc relocates these in place; musl does not.
    const uint64_t address = entry->d_un.d_ptr;
    if (entry->d_tag == tag) return address < module.bias ? address + module.bias : address;
  }
  return 0;
}

struct GnuHashHeader {
  uint32_t bucket_count;
  uint32_t first_symbol;
  uint32_t bloom_words;
  uint32_t bloom_shift;
};

}  // namespace

std::optional<Export> FindExport(Memory& memory, const LoadedModule& module,
                                 std::string_view name) {
  const uint64_t table = FindTable(memory, module, DT_GNU_HASH);
  const uint64_t symbols = FindTable(memory, module, DT_SYMTAB);
  const uint64_t strings = FindTable(memory, module, DT_STRTAB);
  const auto header = memory.Read<GnuHashHeader>(table);
  if (!header || header->bucket_count == 0) return std::nullopt;
  uint32_t hash = 5381;
  for (const char c : name) hash = hash * 33 + static_cast<uint8_t>(c);
  const uint64_t buckets = table + sizeof(*header) + header->bloom_words * sizeof(uint64_t);
  const uint64_t chains = buckets + header->bucket_count * sizeof(uint32_t);
  const uint64_t first =
      memory.Read<uint32_t>(buckets + hash % header->bucket_count * sizeof(uint32_t)).value_or(0);
  if (first < header->first_symbol) return std::nullopt;

  const std::string wanted = std::string(name) + '\0';
  std::string found(wanted.size(), '\0');
  for (uint64_t index = first; index < first + kMaxChainLength; ++index) {
    const auto symbol = memory.Read<Elf64_Sym>(symbols + index * sizeof(Elf64_Sym));
    if (symbol && symbol->st_shndx != SHN_UNDEF &&
        memory.ReadBytes(strings + symbol->st_name, found.data(), found.size()) &&
        found == wanted) {
      return Export{module.bias + symbol->st_value, symbol->st_size};
    }
    const uint64_t link = chains + (index - header->first_symbol) * sizeof(uint32_t);
    const bool is_last = (memory.Read<uint32_t>(link).value_or(1) & 1) != 0;
    if (is_last) break;
  }
  return std::nullopt;
}

const LoadedModule* LoadedModules::Find(uint64_t address) {
  const Mapping* code = map_.Find(address);
  if (code == nullptr || !code->executable || !(code->IsFile() || code->path == "[vdso]")) {
    return nullptr;
  }
  // The ELF header is in the nearest mapping of the file's start. Where segments share the first
  // page of the file, several in a row map it, and the lowest is the one.
  const Mapping* lowest = map_.mappings().data();
  const auto maps_start = [&](const Mapping* m) {
    return m->path == code->path && m->file_offset == 0;
  };
  const Mapping* first = code;
  while (first != lowest && !maps_start(first)) --first;
  if (!maps_start(first)) return nullptr;
  while (first != lowest && maps_start(first - 1) && (first - 1)->end == first->start) --first;

  auto [entry, is_new] = by_start_.try_emplace(first->start);
  if (is_new) entry->second = Load(*first);
  return &entry->second;
}

LoadedModule LoadedModules::Load(const Mapping& first) {
  LoadedModule module = {.path = first.path, .deleted = first.deleted, .bias = first.start};
  const std::vector<Elf64_Phdr> segments = ReadSegments(memory_, first.start);
  if (const auto load = std::ranges::find(segments, PT_LOAD, &Elf64_Phdr::p_type);
      load != segments.end()) {
    module.bias -= load->p_vaddr - load->p_offset;
  }
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_GNU_EH_FRAME) module.eh_frame_hdr = module.bias + segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) module.dynamic = module.bias + segment.p_vaddr;
    if (segment.p_type == PT_NOTE && module.build_id.empty()) {
      module.build_id = ReadBuildId(memory_, segment, module.bias);
    }
  }
  return module;
}

}  // namespace rankwatch

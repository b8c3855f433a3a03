#include "signal/capture/memory.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/unique_fd.h"

namespace rankwatch {
namespace {

constexpr size_t kMaxCachedPages = 8192;
constexpr size_t kMaxKeptPages = 8192;

bool ReadPageOfFile(int fd, uint64_t offset, Memory::Page& page) {
  return pread(fd, page.data(), page.size(), static_cast<off_t>(offset)) > 0;
}

}  // namespace

std::optional<Memory> Memory::OfProcess(pid_t pid, const MemoryMap& map) {
  const auto probe = std::ranges::find_if(map.mappings(), [](const Mapping& mapping) {
    return mapping.readable && mapping.executable;
  });
  if (probe == map.mappings().end()) return std::nullopt;

  Memory direct([pid](uint64_t address, Page& page) {
    const iovec local = {page.data(), page.size()};
    const iovec remote = {reinterpret_cast<void*>(address), page.size()};
    return process_vm_readv(pid, &local, 1, &remote, 1, 0) == std::ssize(page);
  });
  if (direct.Read<char>(probe->start)) return direct;

  // Some container profiles filter process_vm_readv.
  auto file = std::make_shared<UniqueFd>(
      open(absl::StrCat("/proc/", pid, "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  Memory through_file(
      [file](uint64_t address, Page& page) { return ReadPageOfFile(file->get(), address, page); });
  if (through_file.Read<char>(probe->start)) return through_file;
  return std::nullopt;
}

Memory Memory::OfSnapshot(uint64_t stack_address, std::string stack, const MemoryMap& map) {
  return Memory([stack_address, stack = std::move(stack), &map](uint64_t address, Page& page) {
    if (address >= stack_address && address - stack_address < stack.size()) {
      return stack.copy(page.data(), page.size(), address - stack_address) == page.size();
    }
    const Mapping* mapping = map.Find(address);
    if (mapping == nullptr || !mapping->IsFile() || mapping->deleted ||
        mapping->path.starts_with("/dev/")) {
      return false;
    }
    const UniqueFd file(open(mapping->path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    return ReadPageOfFile(file.get(), mapping->file_offset + (address - mapping->start), page);
  });
}

bool Memory::Keep(uint64_t start, uint64_t end) {
  if (end < start || kept_.size() + (end - start) / kPageBytes > kMaxKeptPages) return false;
  for (uint64_t address = start - start % kPageBytes; address < end; address += kPageBytes) {
    if (!reader_(address, kept_[address])) kept_.erase(address);
  }
  return true;
}

const Memory::Page* Memory::FetchPage(uint64_t page_address) {
  if (const auto kept = kept_.find(page_address); kept != kept_.end()) return &kept->second;
  if (const auto cached = pages_.find(page_address); cached != pages_.end()) {
    return cached->second.get();
  }
  if (pages_.size() == kMaxCachedPages) pages_.clear();
  auto page = std::make_unique<Page>();
  if (!reader_(page_address, *page)) page.reset();
  return (pages_[page_address] = std::move(page)).get();
}

bool Memory::ReadBytes(uint64_t address, void* destination, size_t size) {
  for (size_t done = 0; done < size;) {
    const uint64_t offset = (address + done) % kPageBytes;
    const Page* page = FetchPage(address + done - offset);
    if (page == nullptr) return false;
    const size_t part = std::min(size - done, kPageBytes - offset);
    std::memcpy(static_cast<char*>(destination) + done, page->data() + offset, part);
    done += part;
  }
  return true;
}

}  // namespace rankwatch

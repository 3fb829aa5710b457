#include "device_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace standin {
namespace {

const std::size_t kPage = sysconf(_SC_PAGESIZE);
// Linux 6.13 and later: pages that fault whatever their protection. Older kernels refuse these.
constexpr int kInstallGuard = 102, kRemoveGuard = 103;

constexpr std::size_t kManyBlocks = 1024;

std::size_t rounded(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

char* page_of(const char* address) {
  return const_cast<char*>(address) - reinterpret_cast<std::uintptr_t>(address) % kPage;
}

}  // namespace

DeviceMemory::DeviceMemory(std::size_t capacity)
    : capacity(capacity), span_(4 * capacity + (1 << 30)) {
  base_ = static_cast<char*>(
      mmap(nullptr, span_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (base_ == MAP_FAILED) std::abort();
  madvise(base_, span_, MADV_HUGEPAGE);
  // A protection key opens and closes the memory without a system call, where the CPU has them.
  key_ = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  if (key_ >= 0 && pkey_mprotect(base_, span_, PROT_READ | PROT_WRITE, key_) != 0) key_ = -1;
}

// Without a key, it opens only as far as blocks reach: the kernel would otherwise walk every page
// table that a freed block has left. Even so each change takes time for every block, so among very
// many it closes only now and then.
void DeviceMemory::set_open(bool open) {
  const auto check = [](int status) { status == 0 ? void() : std::abort(); };
  if (key_ >= 0) return check(pkey_set(key_, open ? 0 : PKEY_DISABLE_ACCESS));
  if (open) {
    const char* end = blocks_.empty() ? base_ : blocks_.rbegin()->first + blocks_.rbegin()->second;
    const std::size_t reach = std::min(span_, rounded(end - base_, 2 << 20));
    if (reach > opened_) check(mprotect(base_ + opened_, reach - opened_, PROT_READ | PROT_WRITE));
    opened_ = std::max(opened_, reach);
  } else if (blocks_.size() < kManyBlocks || ++closings_ % 64 == 0) {
    check(mprotect(base_, std::exchange(opened_, 0), PROT_NONE));
  }
}

// A block is aligned to 256 bytes, as CUDA promises, and ends at a guard page.
void* DeviceMemory::allocate(std::size_t bytes) {
  if (bytes > capacity - used) return nullptr;
  bytes = rounded(bytes, 256);
  const std::size_t pages = rounded(bytes, kPage);
  char* gap = base_;
  auto block = blocks_.size() < kManyBlocks ? blocks_.begin() : std::prev(blocks_.end());
  if (block != blocks_.begin()) gap = const_cast<char*>(block->first);
  for (; block != blocks_.end(); ++block) {
    const auto& [start, size] = *block;
    if (page_of(start) >= gap + pages + kPage) break;
    gap = const_cast<char*>(start) + size + kPage;
  }
  if (gap + pages + kPage > base_ + span_) return nullptr;
  char* start = gap + pages - bytes;
  madvise(start + bytes, kPage, kInstallGuard);
  blocks_[start] = bytes;
  set_open(true);  // It was open already, but perhaps not this far.
  std::memset(start, 0xa5, std::min<std::size_t>(bytes, 16 << 20));  // New memory is not zeros.
  used += bytes;
  return start;
}

bool DeviceMemory::free(void* start) {
  const auto block = blocks_.find(static_cast<char*>(start));
  if (block == blocks_.end()) return false;
  madvise(page_of(block->first), rounded(block->second, kPage), MADV_DONTNEED);
  madvise(page_of(block->first + block->second), kPage, kRemoveGuard);
  used -= block->second;
  blocks_.erase(block);
  return true;
}

// Large runs of zeros cost the host no memory, which lets tests use tables past 2^32 rows.
void DeviceMemory::fill(void* start, int value, std::size_t bytes) {
  char* first = static_cast<char*>(start);
  if (value != 0 || bytes < 1 << 20) return static_cast<void>(std::memset(first, value, bytes));
  char *inner = page_of(first) + kPage, *tail = page_of(first + bytes);
  std::memset(first, 0, inner - first);
  madvise(inner, tail - inner, MADV_DONTNEED);
  std::memset(tail, 0, first + bytes - tail);
}

bool DeviceMemory::contains(const void* address) const {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_) <
         span_;
}

bool DeviceMemory::is_allocated(const void* start, std::size_t bytes) const {
  const char* first = static_cast<const char*>(start);
  auto block = blocks_.upper_bound(first);
  if (!contains(start) || block == blocks_.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second;
}

}  // namespace standin

// The CPU allocator.
#pragma once

#include <memory>

#include "core/storage.h"

namespace widend {

// Smaller blocks come from malloc. They never spill, and do not count against the memory limit.
inline constexpr index_t kMappedFrom = 128 * kKiB;

// At least 64-byte aligned. Large uninitialized blocks use huge pages and are cached when freed, or
// spill; large zeros are lazy.
std::shared_ptr<Storage> allocate_host(index_t bytes, Contents contents);

void empty_host_cache();

// Some blocks' worth of room in the cache.
struct CacheRoom {
  index_t bytes = 0, blocks = 0;

  // Counts a block, if the cache takes that size.
  void add(index_t block_bytes);
};

// While one exists, the cache has more room. It is still emptied when memory is short.
class CacheExtension {
 public:
  CacheExtension() = default;
  CacheExtension(const CacheExtension&) = delete;
  ~CacheExtension();

  void raise_to(CacheRoom room);

 private:
  CacheRoom room_;  // Guarded by LockId::memory.
};

// Maps untouched pages, or throws.
std::byte* map_host(index_t bytes);

// Gives back a freed block that counted against the limit.
void unmap_held(ByteRange block);

}  // namespace widend

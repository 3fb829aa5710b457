#include "memory/host_memory.h"

#include <cstring>

#include "core/threads.h"
#include "core/trailing_bytes.h"
#include "memory/block_cache.h"
#include "memory/memory_budget.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"
#include "memory/recurring_blocks.h"
#include "widend/error.h"

namespace widend {
namespace {

constexpr index_t kAlignment = 64;
constexpr index_t kLazyFrom = 1 * kMiB;
constexpr index_t kLargeAbove = 128 * kMiB;

// Guarded by LockId::memory, and never destroyed: arrays may outlive static objects.
BlockCache& cache = *new BlockCache(384 * kMiB, 64, unmap_held, /*splits=*/true);

class SmallStorage final : public Storage {
 public:
  explicit SmallStorage(std::byte* block) : Storage(aligned_up(block, kAlignment)) {}
};

std::shared_ptr<Storage> allocate_small(index_t bytes) {
  commit_host(bytes);
  try {
    return make_shared_with_bytes<SmallStorage>(bytes + kAlignment);
  } catch (const std::bad_alloc&) {
    refuse_if_out_of_mappings();
    throw;
  }
}

class MappedStorage final : public Storage {
 public:
  explicit MappedStorage(ByteRange block)
      : Storage(const_cast<std::byte*>(block.start)), block_(block) {}
  ~MappedStorage() override {
    const auto guard = lock(LockId::memory);
    forget_promise(block_);
    block_.bytes > kLargeAbove ? recurring::put(block_) : cache.put(block_);
  }

 private:
  const ByteRange block_;
};

// An empty block if it would pass the memory limit.
ByteRange obtain_mapped(index_t bytes) {
  ByteRange block;
  {
    const auto guard = lock(LockId::memory);
    block = bytes > kLargeAbove ? recurring::take(bytes) : cache.take(bytes);
  }
  const auto map = [&] {
    if (try_commit(bytes)) block = {map_host(bytes), bytes};
    return block.start != nullptr;
  };
  if (block.start || !try_hold(bytes, map)) return block;
  advise_huge_pages(block, true);
  if (bytes > kLargeAbove) {
    const auto guard = lock(LockId::memory);
    promise(block);
  }
  return block;
}

}  // namespace

std::byte* map_host(index_t bytes) {
  std::byte* start = map_pages(bytes);
  if (!start) {
    empty_host_cache();
    start = map_pages(bytes);
  }
  if (!start) {
    refuse_if_out_of_mappings();
    fail(ErrorKind::memory, "out of memory: the system refused ", size_text(bytes),
         " of address space (a process has about 128 TiB, or what `ulimit -v` and ",
         "vm.overcommit_memory allow)");
  }
  return start;
}

void unmap_held(ByteRange block) {
  unmap_pages(block);
  release_held(block.bytes);
}

void empty_host_cache() {
  const auto guard = lock(LockId::memory);
  cache.clear();
  recurring::clear();
}

void CacheRoom::add(index_t block_bytes) {
  if (block_bytes < kMappedFrom || block_bytes > kLargeAbove) return;
  bytes += round_up(block_bytes, page_size());  // The cache is trimmed by whole pages.
  ++blocks;
}

CacheExtension::~CacheExtension() {
  const auto guard = lock(LockId::memory);
  cache.extend(-room_.bytes, -room_.blocks);
}

void CacheExtension::raise_to(CacheRoom room) {
  const auto guard = lock(LockId::memory);
  if (room.bytes <= room_.bytes) return;
  cache.extend(room.bytes - room_.bytes, room.blocks - room_.blocks);
  room_ = room;
}

std::shared_ptr<Storage> allocate_host(index_t bytes, Contents contents) {
  if (bytes > index_t{1} << 60) refuse_memory("", bytes);
  const bool zeros = contents == Contents::zeros;
  ByteRange block{};
  if (bytes >= kMappedFrom) {
    if (!zeros || bytes < kLazyFrom) block = obtain_mapped(round_up(bytes, page_size()));
    if (!block.start) return zeros ? lazy_zeros(bytes) : spilled_block(bytes);
  }
  std::shared_ptr<Storage> storage =
      block.start ? std::make_shared<MappedStorage>(block) : allocate_small(bytes);
  if (zeros) std::memset(storage->data, 0, bytes);
  return storage;
}

}  // namespace widend

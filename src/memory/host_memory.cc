#include "memory/host_memory.h"

#include <cstdlib>
#include <cstring>

#include "core/threads.h"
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
BlockCache& cache = *new BlockCache(384 * kMiB, 64, unmap_held);

class SmallStorage final : public Storage {
 public:
  explicit SmallStorage(index_t bytes) : SmallStorage(obtain(bytes)) {}
  ~SmallStorage() override { std::free(block_); }

 private:
  explicit SmallStorage(std::byte* block)
      : Storage(block + -reinterpret_cast<std::uintptr_t>(block) % kAlignment), block_(block) {}

  static std::byte* obtain(index_t bytes) {
    commit_host(bytes);
    void* block = std::malloc(bytes + kAlignment);  // Several times faster than aligned_alloc.
    if (block) return static_cast<std::byte*>(block);
    refuse_if_out_of_mappings();
    throw std::bad_alloc();
  }

  std::byte* block_;
};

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

std::shared_ptr<Storage> allocate_host(index_t bytes, Contents contents) {
  if (bytes > index_t{1} << 60) refuse_memory("", bytes);
  const bool zeros = contents == Contents::zeros;
  std::shared_ptr<Storage> storage;
  if (bytes < kMappedFrom) {
    storage = std::make_shared<SmallStorage>(bytes);
  } else {
    const index_t pages = round_up(bytes, page_size());
    const ByteRange block = zeros && bytes >= kLazyFrom ? ByteRange{} : obtain_mapped(pages);
    if (!block.start) return zeros ? lazy_zeros(bytes) : spilled_block(bytes);
    storage = std::make_shared<MappedStorage>(block);
  }
  if (zeros) std::memset(storage->data, 0, bytes);
  return storage;
}

}  // namespace widend

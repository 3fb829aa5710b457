#include "core/host_memory.h"

#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/block_cache.h"
#include "core/pages.h"
#include "core/recurring_blocks.h"
#include "core/threads.h"
#include "widend/error.h"
#include "widend/runtime.h"

namespace widend {
namespace {

constexpr index_t kAlignment = 64;
constexpr index_t kMappedFrom = 128 * kKiB;
constexpr index_t kLazyFrom = 1 * kMiB;
constexpr index_t kLargeAbove = 128 * kMiB;

// Guarded by Guarded::memory, and never destroyed: arrays may outlive static objects.
struct Ledger {
  BlockCache cache{384 * kMiB, 64, unmap_pages};
  // Large blocks that may be unwritten yet, so that the system still counts them as available.
  std::vector<ByteRange> promised;
  index_t forks = 0;
}& ledger = *new Ledger;

// What may be committed before the system has to be asked again.
std::atomic<index_t> credit = 0;

// After a fork no page is exclusive, so blocks that were written long ago would look unwritten.
std::vector<ByteRange>& promised_blocks() {
  if (std::exchange(ledger.forks, fork_count()) != fork_count()) ledger.promised.clear();
  return ledger.promised;
}

ByteRange take_cached(index_t bytes) {
  const auto guard = lock(Guarded::memory);
  return bytes > kLargeAbove ? recurring::take(bytes) : ledger.cache.take(bytes);
}

void release(ByteRange block) {
  const auto guard = lock(Guarded::memory);
  std::erase_if(promised_blocks(), [&](ByteRange other) { return other.start == block.start; });
  block.bytes > kLargeAbove ? recurring::put(block) : ledger.cache.put(block);
}

// ---- Refusing work that memory cannot hold ----

// Available memory, less what is promised and a margin for page tables and for Python.
index_t spare_memory() {
  index_t room = available_memory();
  const auto guard = lock(Guarded::memory);
  std::erase_if(promised_blocks(), [&](ByteRange block) {
    CommitCounter unwritten;
    if (unwritten.is_informed()) unwritten.add(block, block.bytes);
    room -= unwritten.total();
    return unwritten.total() == 0;
  });
  return greater(0, room - room / 256 - lesser(room / 4, 64 * kMiB));
}

bool try_commit(index_t bytes) {
  if (bytes <= credit.load(std::memory_order_relaxed)) {
    credit.fetch_sub(bytes, std::memory_order_relaxed);
    return true;
  }
  index_t spare = spare_memory();
  if (bytes > spare) {
    empty_host_cache();
    spare = spare_memory();
  }
  if (bytes > spare) return false;
  credit = lesser((spare - bytes) / 4, 256 * kMiB);
  return true;
}

[[noreturn]] void refuse(const char* need, index_t bytes) {
  fail(ErrorKind::memory, "out of memory: this needs ", need, size_text(bytes), ", but only ",
       size_text(spare_memory()), " is available. Use a narrower dtype or fewer elements; ",
       "nd.zeros makes a table that takes memory only where it is written");
}

// ---- The three kinds of block ----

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
    if (!block) throw std::bad_alloc();
    return static_cast<std::byte*>(block);
  }

  std::byte* block_;
};

class MappedStorage final : public Storage {
 public:
  explicit MappedStorage(index_t bytes) : MappedStorage(obtain(bytes)) {}
  ~MappedStorage() override { release({data, bytes_}); }

 private:
  explicit MappedStorage(ByteRange block)
      : Storage(const_cast<std::byte*>(block.start)), bytes_(block.bytes) {}

  static ByteRange obtain(index_t bytes) {
    if (const ByteRange cached = take_cached(bytes); cached.start) return cached;
    commit_host(bytes);
    const ByteRange block{map_host(bytes), bytes};
    advise_huge_pages(block, true);
    if (bytes > kLargeAbove) {
      const auto guard = lock(Guarded::memory);
      promised_blocks().push_back(block);
    }
    return block;
  }

  index_t bytes_;
};

// Zeros that take memory page by page. Huge pages are used only where a write fills them.
class LazyStorage final : public Storage {
 public:
  explicit LazyStorage(index_t bytes) : Storage(map_host(bytes)), bytes_(bytes) {
    advise_huge_pages({data, bytes}, false);
  }
  ~LazyStorage() override { unmap_pages({data, bytes_}); }

  index_t lazy_bytes() const override { return filled_ ? 0 : bytes_; }

  void will_write(ByteRange range) override {
    if (filled_) return;
    will_write_scattered(1, range.bytes, [&](index_t) { return range.start; });
    advise_huge_pages(aligned_inside(range, kHugePage), true);
    filled_ = range.bytes > bytes_ - page_size();
  }

  void will_write_scattered(index_t count, index_t bytes,
                            FunctionRef<const std::byte*(index_t)> start) override {
    if (filled_) return;
    const ScatteredWrite write{this, count, bytes, start};
    commit_writes({&write, 1}, 0);
  }

  // Reading an untouched page takes no page, but it does take a page table.
  void will_read(ByteRange range) override {
    if (!filled_) commit_host(range.bytes / page_table_span() * page_size());
  }

  void will_read_scattered(index_t count, FunctionRef<const std::byte*(index_t)> place) override {
    const index_t tables = ceil_div(bytes_, page_table_span());
    const index_t bound = lesser(count, tables) * page_size();
    if (filled_ || try_commit(bound)) return;
    std::vector<bool> needed(tables);
    for (index_t i = 0, spare = spare_memory(); i < count; ++i) {
      if (i % 4096 == 0) allow_interrupt();
      auto table = needed[(place(i) - data) / page_table_span()];
      if (!table && (spare -= page_size()) < 0) refuse("up to ", bound);
      table = true;
    }
  }

  bool discard(ByteRange range) override {
    // For a modest array, writing zeros costs less than faulting its pages in again.
    if (range.bytes < 32 * kMiB) return false;
    const ByteRange pages = aligned_inside(range, page_size());
    if (!discard_pages(pages)) return false;
    advise_huge_pages(pages, false);
    filled_ = false;
    const index_t head = pages.start - range.start;
    std::byte* start = data + (range.start - data);
    std::memset(start, 0, head);
    std::memset(start + head + pages.bytes, 0, range.bytes - head - pages.bytes);
    return true;
  }

 private:
  index_t bytes_;
  std::atomic<bool> filled_ = false;
};

}  // namespace

void commit_host(index_t bytes) {
  if (!try_commit(bytes)) refuse("", bytes);
}

std::byte* map_host(index_t bytes) {
  std::byte* start = map_pages(bytes);
  if (!start) {
    empty_host_cache();
    start = map_pages(bytes);
  }
  if (!start) {
    fail(ErrorKind::memory, "out of memory: the system refused ", size_text(bytes),
         " of address space (a process has about 128 TiB, or what `ulimit -v` and ",
         "vm.overcommit_memory allow)");
  }
  return start;
}

void commit_writes(std::span<const ScatteredWrite> writes, index_t more) {
  index_t bound = more;
  for (const ScatteredWrite& write : writes) {
    // Each range may also cost a partly used page at both ends, and a page table.
    const index_t each = write.bytes + 3 * page_size(), most = write.storage->lazy_bytes();
    bound += write.count > most / each ? most : write.count * each;
  }
  if (try_commit(bound)) return;
  const index_t spare = spare_memory() - more;
  CommitCounter needed;
  for (const ScatteredWrite& write : writes) {
    if (write.storage->lazy_bytes() == 0) continue;
    for (index_t i = 0; i < write.count && needed.total() <= spare; ++i) {
      if (i % 4096 == 0) allow_interrupt();
      needed.add({write.start(i), write.bytes}, spare);
    }
  }
  if (needed.total() > spare) refuse("up to ", bound);
}

void empty_host_cache() {
  const auto guard = lock(Guarded::memory);
  ledger.cache.clear();
  recurring::clear();
}

std::shared_ptr<Storage> allocate_host(index_t bytes, Contents contents) {
  if (bytes > index_t{1} << 60) refuse("", bytes);
  const bool zeros = contents == Contents::zeros;
  std::shared_ptr<Storage> storage;
  if (bytes < kMappedFrom) {
    storage = std::make_shared<SmallStorage>(bytes);
  } else if (zeros && bytes >= kLazyFrom) {
    return std::make_shared<LazyStorage>(round_up(bytes, page_size()));
  } else {
    storage = std::make_shared<MappedStorage>(round_up(bytes, page_size()));
  }
  if (zeros) std::memset(storage->data, 0, bytes);
  return storage;
}

}  // namespace widend

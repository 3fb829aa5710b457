#include "memory/memory_budget.h"

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "memory/host_memory.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"
#include "memory/spill_file.h"
#include "widend/runtime.h"
#include "widend/storage.h"

namespace widend {
namespace {

// Guarded by LockId::memory, and never destroyed: arrays may outlive static objects.
struct Ledger {
  std::vector<ByteRange> promised;
  index_t forks = 0;
  std::string spill_dir;
}& ledger = *new Ledger;

// What may be committed before the system has to be asked again.
std::atomic<index_t> credit = 0;

// The default is as of the last time that the system was asked.
std::atomic<index_t> held = 0, chosen_limit = -1, default_limit = 0;

thread_local index_t overdrafts = 0;

bool may_pass_limit() { return overdrafts > 0 && !can_spill(); }

index_t headroom() { return min(memory_limit() / 16, 256 * kMiB); }

// After a fork no page is exclusive, so blocks that were written long ago would look unwritten.
std::vector<ByteRange>& promised_blocks() {
  if (std::exchange(ledger.forks, fork_count()) != fork_count()) ledger.promised.clear();
  return ledger.promised;
}

std::string spill_dir() {
  const auto guard = lock(LockId::memory);
  return ledger.spill_dir;
}

index_t most_added(std::span<const ScatteredWrite> writes, index_t more) {
  for (const ScatteredWrite& write : writes) {
    // Each range may also cost a partly used page at both ends, and a page table.
    const index_t each = write.bytes + 3 * page_size(), most = write.storage->lazy_bytes();
    more += write.count > most / each ? most : write.count * each;
  }
  return more;
}

}  // namespace

index_t memory_limit() {
  const index_t chosen = chosen_limit;
  return chosen < 0 ? default_limit.load() : chosen;
}

index_t spare_memory() {
  index_t room = available_memory();
  const auto guard = lock(LockId::memory);
  std::erase_if(promised_blocks(), [&](ByteRange block) {
    CommitCounter unwritten;
    if (has_pagemap()) unwritten.add(block, block.bytes);
    room -= unwritten.total();
    return unwritten.total() == 0;
  });
  default_limit = max(0, room + held) / 5 * 4;
  return max(0, room - room / 256 - min(room / 4, 64 * kMiB));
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
  credit = min((spare - bytes) / 4, 256 * kMiB);
  return true;
}

void commit_host(index_t bytes) {
  if (!try_commit(bytes)) refuse_memory("", bytes);
}

bool try_commit_writes(std::span<const ScatteredWrite> writes, index_t more) {
  if (try_commit(most_added(writes, more))) return true;
  const index_t spare = spare_memory() - more;
  CommitCounter needed;
  for (const ScatteredWrite& write : writes) {
    if (write.storage->lazy_bytes() == 0) continue;
    for (index_t i = 0; i < write.count && needed.total() <= spare; ++i) {
      if (i % 4096 == 0) allow_interrupt();
      needed.add({write.start(i), write.bytes}, spare);
    }
  }
  return needed.total() <= spare;
}

void commit_writes(std::span<const ScatteredWrite> writes, index_t more) {
  while (true) {
    const bool available = try_commit_writes(writes, more);
    // Counting a write that the system cannot hold pays only if a block could spill for it.
    if (!available && !can_spill()) break;
    std::vector<std::pair<PagedStorage*, WrittenPages::Growth>> growths;
    index_t bytes = 0;
    bool counted = true;
    for (const ScatteredWrite& write : writes) {
      PagedStorage* storage = PagedStorage::behind(*write.storage);
      if (!storage) continue;
      WrittenPages::Growth growth = storage->announce(write);
      bytes += growth.bytes;
      counted &= growth.is_complete;
      if (!growth.pages.empty() || growth.bytes) growths.emplace_back(storage, std::move(growth));
    }
    if (available && counted && try_hold_growth(bytes)) {
      for (const auto& [storage, growth] : growths) storage->add(growth);
      return;
    }
    const auto size = [](const auto& pair) { return pair.second.bytes; };
    const auto largest = std::ranges::max_element(growths, {}, size);
    if (can_spill() && largest != growths.end() && largest->first->try_spill()) continue;
    if (!available) break;
    refuse_growth(bytes);
  }
  refuse_memory("up to ", most_added(writes, more));
}

void refuse_memory(const char* need, index_t bytes) {
  fail(ErrorKind::memory, "out of memory: this needs ", need, size_text(bytes), ", but only ",
       size_text(spare_memory()), " is available. Large arrays can go to a `spill_dir` ",
       "(WIDEND_SPILL_DIR); nd.memmap makes a table that is on disk from the start");
}

void promise(ByteRange block) { promised_blocks().push_back(block); }

void forget_promise(ByteRange block) {
  std::erase_if(promised_blocks(), [&](ByteRange other) { return other.start == block.start; });
}

bool try_hold(index_t bytes, FunctionRef<bool()> commit) {
  const auto take = [&] {
    for (index_t before = held; bytes <= memory_limit() - before;) {
      if (held.compare_exchange_weak(before, before + bytes)) return true;
    }
    return false;
  };
  if (chosen_limit < 0 && (bytes > credit || bytes > memory_limit() - held)) spare_memory();
  if (!take()) {
    if (bytes > memory_limit() && !may_pass_limit()) return false;
    empty_host_cache();
    if (may_pass_limit()) {
      held += bytes;
    } else if (!take()) {
      return false;
    }
  }
  try {
    if (commit()) return true;
  } catch (...) {
    release_held(bytes);
    throw;
  }
  release_held(bytes);
  return false;
}

void release_held(index_t bytes) { held -= bytes; }

bool try_hold_growth(index_t bytes) {
  if (bytes == 0) return true;
  const auto leaves_room = [] { return held <= memory_limit() - headroom() || may_pass_limit(); };
  if (try_hold(bytes, leaves_room)) return true;
  empty_host_cache();
  if (chosen_limit < 0) spare_memory();
  return try_hold(bytes, leaves_room);
}

void refuse_growth(index_t bytes) {
  fail(ErrorKind::memory, "out of memory: this needs ", size_text(bytes),
       " for new rows, but only ", size_text(max(0, memory_limit() - headroom() - held)),
       " is available within the `memory_limit` of ", size_text(memory_limit()),
       ". Raise that with WIDEND_MEMORY_LIMIT or mx.storage.configure. A growing table, and a ",
       "fixed one that only one thread writes, can go to a `spill_dir`; nd.memmap makes one that ",
       "is on disk");
}

bool has_room(index_t bytes) {
  if (!try_commit(bytes) || !try_hold_growth(bytes)) return false;
  release_held(bytes);
  return true;
}

IgnoreMemoryLimit::IgnoreMemoryLimit() { ++overdrafts; }
IgnoreMemoryLimit::~IgnoreMemoryLimit() { --overdrafts; }

bool can_spill() { return !spill_dir().empty(); }

std::string spill_folder_for(index_t bytes) {
  if (std::string folder = spill_dir(); !folder.empty()) return folder;
  empty_host_cache();
  const index_t spare = spare_memory(), allowed = max(0, memory_limit() - held);
  fail(ErrorKind::memory, "out of memory: this needs ", size_text(bytes), ", but only ",
       size_text(min(spare, allowed)), " is available",
       allowed < spare ? cat(" within the `memory_limit` of ", size_text(memory_limit())) : "",
       ". To keep such arrays on disk, set WIDEND_SPILL_DIR or mx.storage.configure(spill_dir=...)",
       "; nd.zeros makes a table that takes memory only where it is written");
}

void configure_storage(const StorageSettings& settings) {
  if (!settings.spill_dir.empty()) SpillFile(settings.spill_dir, 0);
  empty_host_cache();
  const auto guard = lock(LockId::memory);
  ledger.spill_dir = settings.spill_dir;
  chosen_limit = settings.memory_limit;
}

StorageUse storage_use() {
  spare_memory();
  return {memory_limit(), held, SpillFile::total_bytes(), spill_dir()};
}

}  // namespace widend

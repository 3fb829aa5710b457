#include "memory/growable_block.h"

#include <algorithm>
#include <utility>

#include "memory/host_memory.h"
#include "memory/memory_budget.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"
#include "widend/error.h"

namespace widend {
namespace {

// From this size on, the unused part of the last huge page is at most a quarter of the block.
constexpr index_t kHugeFrom = 4 * kHugePage;

index_t held_for(index_t bytes) { return bytes < kMappedFrom ? 0 : bytes; }

}  // namespace

GrowableBlock::~GrowableBlock() {
  if (spilled_) return;
  unmap_pages({data_ + dropped_, capacity_ - dropped_});
  release_held(held_for(size_));
}

void GrowableBlock::grow(index_t bytes) {
  if (spilled_) return spill(bytes);
  if (bytes <= size_) return;
  const index_t growth = held_for(bytes) - held_for(size_);
  const bool available = try_commit(bytes - size_);
  if (!available || !try_hold_growth(growth)) {
    if (can_spill()) return spill(bytes);
    available ? refuse_growth(growth) : refuse_memory("", bytes - size_);
  }
  const bool moves = bytes > capacity_;
  if (moves) {
    // Mappings then start and end only at multiples of a huge page, as move_pages needs.
    const index_t wanted = max(bytes, 2 * capacity_);
    const index_t capacity = round_up(wanted, wanted >= kHugePage ? kHugePage : page_size());
    std::byte* data;
    try {
      data = map_host(capacity);
    } catch (...) {
      release_held(growth);
      throw;
    }
    const index_t moved = size_ >= kHugePage ? round_up(size_, kHugePage) : 0;
    moved ? move_pages({data_, moved}, data) : void(std::copy_n(data_, size_, data));
    unmap_pages({data_ + moved, capacity_ - moved});
    data_ = data;
    capacity_ = capacity;
  }
  if (moves || (size_ < kHugeFrom && bytes >= kHugeFrom)) {
    advise_huge_pages({data_, capacity_}, bytes >= kHugeFrom);
  }
  size_ = bytes;
}

void GrowableBlock::spill(index_t bytes) {
  if (spilled_ && bytes <= capacity_) {
    spilled_->will_write({data_, capacity_});
    size_ = max(size_, bytes);
    return;
  }
  GrowableBlock larger;
  larger.capacity_ = round_up(checked_add(bytes, bytes / 2), page_size());
  larger.spilled_ = spilled_block(larger.capacity_);
  larger.data_ = larger.spilled_->data;
  larger.size_ = bytes;
  std::copy(data_ + dropped_, data_ + size_, larger.data_ + dropped_);
  swap(larger);
}

void GrowableBlock::touch(index_t first, index_t end) {
  if (spilled_) return;
  for (index_t at = round_up(first, page_size()); at < end; at += page_size()) {
    __atomic_fetch_or(reinterpret_cast<volatile char*>(data_ + at), 0, __ATOMIC_RELAXED);
  }
}

void GrowableBlock::drop_before(index_t end) {
  if (spilled_) return;
  const index_t whole = end / kHugePage * kHugePage;
  unmap_pages({data_ + dropped_, whole - dropped_});
  dropped_ = max(dropped_, whole);
}

void GrowableBlock::swap(GrowableBlock& other) noexcept {
  std::swap(spilled_, other.spilled_);
  std::swap(data_, other.data_);
  std::swap(dropped_, other.dropped_);
  std::swap(size_, other.size_);
  std::swap(capacity_, other.capacity_);
}

}  // namespace widend

#include "core/elastic_block.h"

#include <utility>

#include "core/host_memory.h"
#include "core/pages.h"

namespace widend {
namespace {

// From this size on, the unused part of the last huge page is at most a quarter of the block.
constexpr index_t kHugeFrom = 4 * kHugePage;

}  // namespace

ElasticBlock::~ElasticBlock() { unmap_pages({data_ + dropped_, capacity_ - dropped_}); }

void ElasticBlock::grow(index_t bytes) {
  if (bytes <= size_) return;
  commit_host(bytes - size_);
  const bool moves = bytes > capacity_;
  if (moves) {
    const index_t granule = size_ >= kHugePage ? kHugePage : page_size();
    const index_t capacity = round_up(greater(bytes, 2 * capacity_), granule);
    std::byte* data = map_host(capacity);
    const index_t used = lesser(capacity_, round_up(size_, granule));
    move_pages({data_, used}, data);
    unmap_pages({data_ + used, capacity_ - used});
    data_ = data;
    capacity_ = capacity;
  }
  if (moves || (size_ < kHugeFrom && bytes >= kHugeFrom)) {
    advise_huge_pages({data_, capacity_}, bytes >= kHugeFrom);
  }
  size_ = bytes;
}

void ElasticBlock::touch(index_t first, index_t end) {
  for (index_t at = round_up(first, page_size()); at < end; at += page_size()) {
    __atomic_fetch_or(reinterpret_cast<volatile char*>(data_ + at), 0, __ATOMIC_RELAXED);
  }
}

void ElasticBlock::drop_before(index_t end) {
  const index_t whole = end / kHugePage * kHugePage;
  unmap_pages({data_ + dropped_, whole - dropped_});
  dropped_ = greater(dropped_, whole);
}

void ElasticBlock::swap(ElasticBlock& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(dropped_, other.dropped_);
  std::swap(size_, other.size_);
  std::swap(capacity_, other.capacity_);
}

}  // namespace widend

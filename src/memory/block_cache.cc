#include "memory/block_cache.h"

namespace widend {

ByteRange BlockCache::take(index_t bytes) {
  auto best = blocks_.end();
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    const bool suits = block->bytes >= bytes && block->bytes - bytes <= bytes / 4;
    if (suits && (best == blocks_.end() || block->bytes <= best->bytes)) best = block;
  }
  if (best == blocks_.end()) return {};
  const ByteRange block = *best;
  bytes_ -= block.bytes;
  blocks_.erase(best);
  return block;
}

void BlockCache::put(ByteRange block) {
  if (block.bytes > max_bytes_ / 3 * 2) return release_(block);
  blocks_.push_back(block);
  bytes_ += block.bytes;
  trim(max_bytes_, max_blocks_);
}

void BlockCache::trim(index_t bytes, index_t blocks) {
  while (bytes_ > bytes || std::ssize(blocks_) > blocks) {
    release_(blocks_.front());
    bytes_ -= blocks_.front().bytes;
    blocks_.erase(blocks_.begin());
  }
}

}  // namespace widend

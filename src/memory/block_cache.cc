#include "memory/block_cache.h"

namespace widend {

ByteRange BlockCache::take(index_t bytes) {
  auto best = blocks_.end();
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    const bool suits = block->bytes >= bytes && (splits_ || block->bytes - bytes <= bytes / 4);
    if (suits && (best == blocks_.end() || block->bytes <= best->bytes)) best = block;
  }
  if (best == blocks_.end()) {
    trim(max(max_bytes_, bytes_ - bytes), std::ssize(blocks_));
    return {};
  }
  const ByteRange block{best->start, best->bytes - bytes > bytes / 4 ? bytes : best->bytes};
  bytes_ -= block.bytes;
  *best = {best->start + block.bytes, best->bytes - block.bytes};
  if (best->bytes == 0) blocks_.erase(best);
  return block;
}

void BlockCache::put(ByteRange block) {
  if (block.bytes > max_bytes_ / 3 * 2) return release_(block);
  bytes_ += block.bytes;
  const ByteRange given = block;
  std::erase_if(blocks_, [&](ByteRange other) {
    const bool touches =
        other.start + other.bytes == given.start || given.start + given.bytes == other.start;
    if (splits_ && touches) block = {std::min(block.start, other.start), block.bytes + other.bytes};
    return splits_ && touches;
  });
  blocks_.push_back(block);
  trim(max_bytes_ + extra_bytes_, max_blocks_ + extra_blocks_);
}

void BlockCache::extend(index_t bytes, index_t blocks) {
  extra_bytes_ += bytes;
  extra_blocks_ += blocks;
  trim(max_bytes_ + extra_bytes_, max_blocks_ + extra_blocks_);
}

void BlockCache::trim(index_t bytes, index_t blocks) {
  while (bytes_ > bytes || std::ssize(blocks_) > blocks) {
    ByteRange& oldest = blocks_.front();
    const bool is_partial = splits_ && std::ssize(blocks_) <= blocks;
    const index_t released = is_partial ? min(oldest.bytes, bytes_ - bytes) : oldest.bytes;
    oldest.bytes -= released;
    release_({oldest.start + oldest.bytes, released});
    bytes_ -= released;
    if (oldest.bytes == 0) blocks_.erase(blocks_.begin());
  }
}

}  // namespace widend

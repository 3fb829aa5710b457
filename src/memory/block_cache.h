// A bounded list of freed blocks, kept because getting new ones from the system is slow.
#pragma once

#include <functional>
#include <vector>

#include "core/storage.h"

namespace widend {

// The caller holds LockId::memory.
class BlockCache {
 public:
  // `release` gives a block back to the system. If that takes any range of pages, blocks may be
  // split and joined, so that arrays of changing sizes share the same memory.
  BlockCache(index_t max_bytes, index_t max_blocks, std::function<void(ByteRange)> release,
             bool splits = false)
      : max_bytes_(max_bytes),
        max_blocks_(max_blocks),
        release_(std::move(release)),
        splits_(splits) {}

  // From the smallest block that holds `bytes`, with at most a quarter more. Or an empty one.
  ByteRange take(index_t bytes);

  // Releases the oldest blocks to make room, or this one if it would take most of the cache.
  void put(ByteRange block);

  // Adds to both limits, or with negative numbers takes that back. What is kept beyond the first
  // limits gives way to blocks that it cannot supply, so it does not raise the peak.
  void extend(index_t bytes, index_t blocks);

  void clear() { trim(0, 0); }

 private:
  void trim(index_t bytes, index_t blocks);

  const index_t max_bytes_;
  const index_t max_blocks_;
  const std::function<void(ByteRange)> release_;
  const bool splits_;
  std::vector<ByteRange> blocks_;  // Oldest first.
  index_t bytes_ = 0, extra_bytes_ = 0, extra_blocks_ = 0;
};

}  // namespace widend

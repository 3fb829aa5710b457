// A bounded list of freed blocks, kept because getting new ones from the system is slow.
#pragma once

#include <functional>
#include <vector>

#include "core/storage.h"

namespace widend {

// The caller holds LockId::memory.
class BlockCache {
 public:
  // `release` gives a block back to the system.
  BlockCache(index_t max_bytes, index_t max_blocks, std::function<void(ByteRange)> release)
      : max_bytes_(max_bytes), max_blocks_(max_blocks), release_(std::move(release)) {}

  // The smallest block that holds `bytes` and wastes at most a quarter more, or an empty one.
  ByteRange take(index_t bytes);

  // Releases the oldest blocks to make room, or this one if it would take most of the cache.
  void put(ByteRange block);

  void clear() { trim(0, 0); }

 private:
  void trim(index_t bytes, index_t blocks);

  const index_t max_bytes_;
  const index_t max_blocks_;
  const std::function<void(ByteRange)> release_;
  std::vector<ByteRange> blocks_;  // Oldest first.
  index_t bytes_ = 0;
};

}  // namespace widend

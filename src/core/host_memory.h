// The CPU allocator.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "core/storage.h"

namespace widend {

// At least 64-byte aligned. Large uninitialized blocks use huge pages and are cached when freed;
// large zeros are lazy.
std::shared_ptr<Storage> allocate_host(index_t bytes, Contents contents);

void empty_host_cache();

// `count` ranges of `bytes` each; `start(i)` should ascend.
struct ScatteredWrite {
  const Storage* storage;
  index_t count, bytes;
  std::function<const std::byte*(index_t)> start;
};

// Throws unless memory can hold the pages that all these writes add, and `more` bytes as well.
void commit_writes(std::span<const ScatteredWrite> writes, index_t more);

// For memory that is not an array's. The first throws unless `bytes` more are available, and the
// second maps untouched pages or throws.
void commit_host(index_t bytes);
std::byte* map_host(index_t bytes);

}  // namespace widend

// The CPU allocator.
#pragma once

#include <memory>

#include "core/storage.h"

namespace widend {

// At least 64-byte aligned. Large uninitialized blocks use huge pages and are cached when freed;
// large zeros are lazy.
std::shared_ptr<Storage> allocate_host(index_t bytes, Contents contents);

void empty_host_cache();

}  // namespace widend

// Writing a large output past the caches, which saves reading its old contents into them.
#pragma once

#include <atomic>

#include "device/cpu/kernels.h"

namespace widend::cpu {

// Smaller outputs of elementwise work and copies are likely to be read again from the cache.
inline bool is_beyond_caches(index_t bytes) { return bytes >= 24 * kMiB; }

// Results go out in blocks this short, so that reading, computing and writing overlap.
inline constexpr index_t kStreamedBlockBytes = 1024;

// One task's streamed writes. They are visible to other threads once this is destroyed.
class Stream {
 public:
  Stream() {}
  ~Stream() { std::atomic_thread_fence(std::memory_order_seq_cst); }

  void copy(std::byte* to, const std::byte* from, index_t bytes) const {
    kernels().stream_copy(to, from, bytes);
  }

  // Room in the first-level cache, for results on their way out.
  alignas(64) std::byte buffer[kStreamedBlockBytes];
};

}  // namespace widend::cpu

// Prefetching rows: at random addresses, waiting for memory is the whole cost.
#pragma once

#include "widend/base.h"

namespace widend::cpu {

inline constexpr index_t kLine = 64;

WIDEND_INLINE void prefetch([[maybe_unused]] const std::byte* address) {
#ifndef __CUDA_ARCH__
  __builtin_prefetch(address);
  // GCC sees no effect in a function that only prefetches, and would drop every call to it.
  asm volatile("");
#endif
}

// Asks for the lines of a row, or for the first few of a long one: the hardware follows from there.
WIDEND_INLINE void prefetch_row(const std::byte* row, index_t bytes, index_t most = 8 * kLine) {
  const index_t span = min(bytes, most);
  WIDEND_KEEP_LOOP
  for (index_t at = 0; at < span; at += kLine) prefetch(row + at);
  prefetch(row + span - 1);
}

// How many rows ahead to prefetch, to keep a steady number of lines in flight.
WIDEND_INLINE index_t rows_ahead(index_t row_bytes) {
  return ceil_div(64, ceil_div(row_bytes, kLine));
}

// For a loop that is about to read `bytes` from `at`, and will go on from there.
WIDEND_INLINE void prefetch_ahead(const void* at, index_t bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(at) + 4 * kKiB;
  for (index_t i = 0; i < bytes; i += kLine)
    prefetch(reinterpret_cast<const std::byte*>(start + i));
}

}  // namespace widend::cpu

// Winograd's minimal filtering, for 3 x 3 windows with a stride of 1. Tiles of 2 x 2 results take
// 2.25 times fewer multiplications than the direct sums, and those of 4 x 4 take 4 times fewer.
#pragma once

#include "device/cpu/convolution/packed_filters.h"

namespace widend::cpu {

inline index_t tile_side(Algorithm algorithm) {
  return algorithm == Algorithm::winograd4 ? 4 : algorithm == Algorithm::winograd2 ? 2 : 0;
}

// The side of the fastest tiles, or 0 if the direct sums are faster or the only way. `is_reused`
// says whether the filters will have been packed before.
index_t winograd_side(const Filters& filters, const Windows& windows, index_t samples,
                      bool is_reused);

// These return false as PackedFilters::convolve does.
bool convolve_tiles(const Images& out, const Images& images, const Windows& windows,
                    const PackedFilters& filters, index_t side, const Epilogue& epilogue);

// `weights` becomes (filters, channels, 3, 3).
bool correlate_tiles(const Array& weights, const Images& images, const Images& features,
                     const Windows& windows, index_t side);

}  // namespace widend::cpu

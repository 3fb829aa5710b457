// Running sums along an axis.
#pragma once

#include "device/cuda/gpu.h"

namespace widend::cuda {

// The steps of an axis that one warp should take, if `inner` elements lie between two steps.
index_t scan_piece_for(index_t inner);

// For (outer, n, inner) arrays of one dtype; `out` may be `in`. Each piece starts from its
// neighbour's entry in `ends`, which has the wide running sum at the end of each.
void scan_pieces(const Gpu& gpu, const Array& out, const Array& in, const Array& ends,
                 index_t piece, bool reversed);

}  // namespace widend::cuda

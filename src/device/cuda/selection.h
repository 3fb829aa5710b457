// Stream compaction: listing, in order, the items that a selector wants.
#pragma once

#include "device/cuda/launch.h"
#include "device/cuda/sort.h"

namespace widend::cuda {

inline constexpr index_t kSelectedTile = 8 * kWarpThreads;

// A warp goes through a tile twice: first only to count, and then, knowing its offset, to emit.
template <class Selector>
struct SelectTile {
  Selector selector;
  index_t items, room;
  index_t* offsets;
  bool emitting;

  __device__ void operator()(index_t tile) const {
    index_t offset = emitting ? offsets[tile] : 0;
    const index_t end = emitting ? min(offsets[tile + 1], room) : kSelectedTile;
    const index_t last = min(items, (tile + 1) * kSelectedTile);
    for (index_t first = tile * kSelectedTile; first < last && offset < end;
         first += kWarpThreads) {
      const index_t i = first + lane();
      const bool wanted = i < last && selector.wants(i);
      const unsigned votes = __ballot_sync(kAllLanes, wanted);
      const index_t own = offset + __popc(votes & ((1u << lane()) - 1));
      if (emitting && wanted && own < end) selector.emit(i, own);
      offset += __popc(votes);
    }
    if (!emitting && lane() == 0) offsets[tile] = offset;
  }
};

// A selector has wants(i), and emit(i, offset) for each that it wants. `prepare(count)` points it
// at room for that many. Unless the count is `known`, this waits for it.
template <class Selector>
void select(Gpu& gpu, index_t items, Selector& selector, FunctionRef<void(index_t)> prepare,
            std::optional<index_t> known = std::nullopt) {
  const index_t tiles = ceil_div(items, kSelectedTile);
  const Array offsets = gpu.scratch({tiles + 1}, DType::int64);
  gpu.zero(offsets.rows(tiles, tiles + 1));
  index_t count = known.value_or(0);
  const auto pass = [&](bool emitting) {
    launch<kWarpThreads>(
        gpu, tiles,
        SelectTile<Selector>{selector, items, count, offsets.writable<index_t>(), emitting});
  };
  pass(false);
  exclusive_sum(gpu, offsets);
  if (!known) gpu.download(&count, offsets.rows(tiles, tiles + 1));
  prepare(count);
  pass(true);
}

}  // namespace widend::cuda

// Grouping ids by row: keep the wanted ones, sort them, and find where the row changes.
#include "device/cuda/ids.h"
#include "device/cuda/sort.h"

namespace widend::cuda {
namespace {

// ---- Stream compaction. A selector has wants(i), and emit(i, place) for each that it wants. ----

constexpr index_t kTile = 8 * kWarpThreads;

// A warp goes through a tile twice: first only to count, and then, knowing its place, to emit.
template <class Selector>
struct SelectTile {
  Selector selector;
  index_t items;
  index_t* places;
  bool emitting;

  __device__ void operator()(index_t tile) const {
    index_t place = emitting ? places[tile] : 0;
    const index_t end = emitting ? places[tile + 1] : kTile;
    const index_t last = min(items, (tile + 1) * kTile);
    for (index_t first = tile * kTile; first < last && place < end; first += kWarpThreads) {
      const index_t i = first + lane();
      const bool wanted = i < last && selector.wants(i);
      const unsigned votes = __ballot_sync(kAllLanes, wanted);
      const index_t own = place + __popc(votes & ((1u << lane()) - 1));
      if (emitting && wanted && own < end) selector.emit(i, own);
      place += __popc(votes);
    }
    if (!emitting && lane() == 0) places[tile] = place;
  }
};

// `prepare(count)` points the selector at room for that many.
template <class Selector>
void select(Gpu& gpu, index_t items, Selector& selector, FunctionRef<void(index_t)> prepare) {
  const index_t tiles = ceil_div(items, kTile);
  const Array places = gpu.scratch({tiles + 1}, DType::int64);
  gpu.zero(places.rows(tiles, tiles + 1));
  const auto pass = [&](bool emitting) {
    launch<kWarpThreads>(
        gpu, tiles, SelectTile<Selector>{selector, items, places.writable<index_t>(), emitting});
  };
  pass(false);
  exclusive_sum(gpu, places);
  index_t count;
  gpu.download(&count, places.rows(tiles, tiles + 1));
  prepare(count);
  pass(true);
}

struct RowsInRange {
  Rows rows;
  index_t first, last;
  index_t* keys = nullptr;
  index_t* positions = nullptr;

  __device__ bool wants(index_t i) const {
    const index_t row = rows[i];
    return row >= first && row < last;
  }
  __device__ void emit(index_t i, index_t place) const {
    keys[place] = rows[i] - first;
    positions[place] = i;
  }
  // When every id is wanted, each keeps its place.
  __device__ void operator()(index_t i) const { emit(i, i); }
};

// The end of the keys counts as one more group, which gives `starts` its last entry.
struct GroupStarts {
  const index_t* keys;
  index_t count;
  index_t* rows = nullptr;
  index_t* starts = nullptr;

  __device__ bool wants(index_t i) const { return i == 0 || i == count || keys[i] != keys[i - 1]; }
  __device__ void emit(index_t i, index_t place) const {
    starts[place] = i;
    if (i < count) rows[place] = keys[i];
  }
};

}  // namespace

Segments Gpu::group(const Lookup& lookup, index_t first, index_t last) {
  Segments groups;
  Array keys;
  RowsInRange wanted{Rows(lookup), first, last};
  const auto make_room = [&](index_t count) {
    keys = scratch({count}, DType::int64);
    groups.positions = scratch({count}, DType::int64);
    wanted.keys = keys.writable<index_t>();
    wanted.positions = groups.positions.writable<index_t>();
  };
  if (lookup.is_all_within(first, last)) {
    make_room(lookup.ids.size());
    launch(*this, keys.size(), wanted);
  } else {
    select(*this, lookup.ids.size(), wanted, [&](index_t count) {
      make_room(count);
      // Valid rows and positions, should another thread change the ids between the two passes.
      zero(keys);
      zero(groups.positions);
    });
  }
  sort_pairs(*this, keys, groups.positions, bits_for(last - first));

  GroupStarts starts{keys.data<index_t>(), keys.size()};
  select(*this, keys.size() + 1, starts, [&](index_t count) {
    groups.rows = scratch({count - 1}, DType::int64);
    groups.starts = scratch({count}, DType::int64);
    starts.rows = groups.rows.writable<index_t>();
    starts.starts = groups.starts.writable<index_t>();
  });
  return groups;
}

}  // namespace widend::cuda

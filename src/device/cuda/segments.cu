// Sorting ids into segments by row: keep the wanted ones, sort them, and find where the row
// changes.
#include "device/cuda/ids.h"
#include "device/cuda/selection.h"

namespace widend::cuda {
namespace {

struct RowsInRange {
  Rows rows;
  index_t first, last;
  index_t* keys = nullptr;
  index_t* positions = nullptr;

  __device__ bool wants(index_t i) const {
    const index_t row = rows[i];
    return row >= first && row < last;
  }
  __device__ void emit(index_t i, index_t offset) const {
    keys[offset] = rows[i] - first;
    positions[offset] = i;
  }
  // When every id is wanted, each keeps its offset.
  __device__ void operator()(index_t i) const { emit(i, i); }
};

// The end of the keys counts as one more segment, which gives `starts` its last entry.
struct SegmentStarts {
  const index_t* keys;
  index_t count;
  index_t* rows = nullptr;
  index_t* starts = nullptr;

  __device__ bool wants(index_t i) const { return i == 0 || i == count || keys[i] != keys[i - 1]; }
  __device__ void emit(index_t i, index_t offset) const {
    starts[offset] = i;
    if (i < count) rows[offset] = keys[i];
  }
};

}  // namespace

Segments Gpu::sort_segments(const Lookup& lookup, index_t first, index_t last) {
  Segments segments;
  Array keys;
  RowsInRange wanted{Rows(lookup), first, last};
  const auto make_room = [&](index_t count) {
    keys = scratch({count}, DType::int64);
    segments.positions = scratch({count}, DType::int64);
    wanted.keys = keys.writable<index_t>();
    wanted.positions = segments.positions.writable<index_t>();
  };
  if (lookup.is_all_within(first, last)) {
    make_room(lookup.ids.size());
    launch(*this, keys.size(), wanted);
  } else {
    select(*this, lookup.ids.size(), wanted, [&](index_t count) {
      make_room(count);
      // Valid rows and positions, should another thread change the ids between the two passes.
      zero(keys);
      zero(segments.positions);
    });
  }
  sort_pairs(*this, keys, segments.positions, bits_for(last - first));

  SegmentStarts starts{keys.data<index_t>(), keys.size()};
  select(*this, keys.size() + 1, starts, [&](index_t count) {
    segments.rows = scratch({count - 1}, DType::int64);
    segments.starts = scratch({count}, DType::int64);
    starts.rows = segments.rows.writable<index_t>();
    starts.starts = segments.starts.writable<index_t>();
  });
  return segments;
}

}  // namespace widend::cuda

// From recorded calls and their gradients to a flat list of uses: see SortedUses.
#pragma once

#include "bags/common/model.h"

namespace widend::bags {

// The calls' gradients as one flat array of the real dtype: clipped, divided as the bags were, and
// with each feature's bags side by side unless they can be used as they came.
class BagGradients {
 public:
  BagGradients(const Model& model, std::span<const Taught> calls);

  // Where a run's first bag starts in `values`, and how far apart its bags are. Without
  // pooling, each id is a bag.
  struct Place {
    index_t start, stride;
  };
  Place place(index_t call, index_t run) const { return places_[call][run]; }

  Array values;

 private:
  std::vector<std::vector<Place>> places_;
};

// The ids of one run in one call.
struct Segment {
  index_t call, run, table;
  index_t first, last;  // Where they stand among the uses.
  Array ids;
  Array rows;             // The ids, or what a growing table has for them.
  index_t first_row = 0;  // Where the table starts in the stack.
};

// The segments of one table or, if that is negative, of all: by table, then call, then run.
std::vector<Segment> segments_of(const Model& model, std::span<const Taught> calls, index_t table);

// Arrays with an element for each use in some segments.
struct Uses {
  Uses() = default;
  Uses(const Model& model, std::span<const Taught> calls, const BagGradients& gradients,
       std::span<const Segment> segments);

  // Puts `sources` and `scales` in the order of the groups. The result points into all three.
  SortedUses sort(const Segments& groups, const BagGradients& gradients);

  Array rows;  // In the stack, or kNoRow.
  Array keys;  // No array unless some table is growing.
  Array sources;
  Array scales;  // No array if no call had per-sample weights.
};

// The part of a batch's array that belongs to a run.
inline Array cut(const Array& array, const Batch& batch, index_t run) {
  return array.rows(batch.runs[run].first, batch.runs[run].last);
}

}  // namespace widend::bags

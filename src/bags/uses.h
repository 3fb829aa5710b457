// From recorded calls and their gradients to a flat list of uses: see SortedUses.
#pragma once

#include "bags/model.h"

namespace widend::bags {

// A recorded batch, and the gradient of its result.
struct Taught {
  const Batch* batch;
  Array dy;
};

// The calls' gradients as one flat array of the real dtype: clipped, divided as the bags were, and
// with each feature's bags side by side unless they can be used as they came.
class BagGradients {
 public:
  BagGradients(const Model& model, std::span<const Taught> calls);

  // Where a feature's first bag starts in `values`, and how far apart its bags are. Without
  // pooling, each id is a bag.
  struct Place {
    index_t start, stride;
  };
  Place place(index_t call, index_t feature) const { return places_[call][feature]; }

  Array values;

 private:
  std::vector<std::vector<Place>> places_;
};

// The ids of one feature in one call, and where they stand among the uses.
struct Segment {
  index_t call, feature, table;
  index_t first, last;
};

// The uses of some features, by table, then call, then feature, then position.
struct Uses {
  Uses(const Model& model, std::span<const Taught> calls, const BagGradients& gradients,
       FunctionRef<bool(index_t feature)> wanted);

  std::vector<Segment> segments;
  Array sources;
  Array scales;  // No array if no call had per-sample weights.

  index_t count() const { return sources.size(); }

  // `keys` may be no array.
  SortedUses sorted(const Groups& groups, const BagGradients& gradients, const Array& keys) const;

  // The part of a batch's array that belongs to a segment.
  static Array cut(const Array& array, const Batch& batch, const Segment& segment) {
    return array.rows(batch.starts[segment.feature], batch.starts[segment.feature + 1]);
  }
};

}  // namespace widend::bags

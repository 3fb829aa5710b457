// From recorded calls and their gradients to a flat list of occurrences: see SortedOccurrences.
#pragma once

#include "bags/common/model.h"

namespace widend::bags {

// The calls' gradients as one flat array of the real dtype: clipped, divided as the bags were, and
// with each feature's bags side by side unless they can be used as they came.
class BagGradients {
 public:
  BagGradients(const Model& model, std::span<const CallGradient> calls, bool copies = false);

  // Where a run's first bag starts in `values`, and how far apart its bags are. Without
  // pooling, each id is a bag.
  struct Layout {
    index_t start, stride;
  };
  Layout layout(index_t call, index_t run) const { return layouts_[call][run]; }

  index_t alignment() const;  // As in SortedOccurrences.

  Array values;

 private:
  std::vector<std::vector<Layout>> layouts_;
};

// The ids of one run in one call.
struct IdRange {
  index_t call, run, table;
  index_t first, last;  // Where they stand among the occurrences.
  Array ids;
  Array rows;             // The ids, or what a growing table has for them.
  index_t first_row = 0;  // Where the table starts in the stack.
};

inline constexpr index_t kAllTables = -1, kTrainedTables = -2;

// The ranges of one table, or of those: by table, then call, then run.
std::vector<IdRange> id_ranges_of(const Model& model, std::span<const CallGradient> calls,
                                  index_t table);

// Arrays with an element for each occurrence in some ranges.
struct Occurrences {
  Occurrences() = default;
  Occurrences(const Model& model, std::span<const CallGradient> calls,
              const BagGradients& gradients, std::span<const IdRange> ranges);

  // Puts `sources` and `scales` in the order of the segments. The result points into all three.
  SortedOccurrences sort(const Segments& segments, const BagGradients& gradients);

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

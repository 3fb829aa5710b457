// Greedy non-maximum suppression.
#pragma once

#include "ops/detection/boxes.h"

namespace widend {

// A box suppresses only those with the same `id`.
template <class Real>
struct Candidate {
  Box<Real> box;
  Real id;
};

inline constexpr index_t kCandidateFields = 6;

// The score of a box that takes no part.
template <class Real>
inline constexpr Real kLeftOut = -std::numeric_limits<Real>::infinity();

struct Suppression {
  double threshold;
  index_t considered;  // The best of each sample.
  index_t most_kept;
  bool inclusive = false;  // Whether an overlap of just the threshold suppresses.
  double margin = 0;       // See Box::between.
};

// For kernels. A rank counts a sample's boxes by falling score, and equal ones by position.
struct Ranks {
  const index_t *order, *kept, *counts;
  index_t considered, most_kept;

  WIDEND_INLINE index_t position(index_t sample, index_t rank) const {
    return order[sample * considered + rank];
  }
  WIDEND_INLINE index_t kept_count(index_t sample) const { return counts[sample]; }
  WIDEND_INLINE index_t kept_rank(index_t sample, index_t k) const {
    return kept[sample * most_kept + k];
  }
  WIDEND_INLINE index_t kept_position(index_t sample, index_t k) const {
    return position(sample, kept_rank(sample, k));
  }
};

struct Survivors {
  Array order, kept, counts;

  Ranks ranks() const {
    return {order.data<index_t>(), kept.data<index_t>(), counts.data<index_t>(), order.shape()[1],
            kept.shape()[1]};
  }
};

// `scores` are (samples, boxes), float32 or float64 and never NaN, and each has a Candidate. Time
// follows the boxes considered times those kept, and memory only the boxes.
Survivors suppress(const Array& scores, const Array& candidates, const Suppression& rule);

}  // namespace widend

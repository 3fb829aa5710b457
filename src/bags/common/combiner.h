// Pooling that the fused kernels lack: `max`, a mode for each table, and padding. The tables are
// asked for plain sums, of each bag or of each id alone, and those are combined here.
#pragma once

#include <cmath>

#include "bags/common/model.h"

namespace widend::bags {

// Where a feature's ids, bags and sums are. Plain data.
struct CombinedFeature {
  Pooling pooling;
  bool has_padding;
  index_t padding;
  index_t width, column;
  index_t first;           // Among the caller's ids.
  index_t first_flat_bag;  // In the flat batch.
  index_t first_sum;
};

class Combiner {
 public:
  static bool is_needed(const BagsConfig& config);

  // The flat batch of those sums, without the padding and with its combiner. `given` has int64 ids.
  static Batch flatten(const BagsConfig& config, const Batch& given);

  // The number of elements in the sums.
  index_t sums() const { return sums_; }

  // The result, in the sums' dtype. `winners`, unless it is null, gets what `gradient` needs: the
  // position of each maximum.
  Array combine(const Array& sums, Array* winners) const;

  // That of the sums, from that of the result. It is clipped.
  Array gradient(const Array& dy, const Array& winners) const;

  // A list with a value for each id of the flat batch, spread over the caller's ids.
  Array with_padding(const Array& values) const;

 private:
  template <class Kernel>
  void for_each_bag(const Kernel& kernel) const;

  Context context_;
  DType real_;
  Shape shape_;  // Of the result.
  bool has_max_ = false, keeps_infinity_;
  double max_gradient_;
  index_t sums_ = 0, features_, widest_ = 0;
  Array list_;     // Of CombinedFeature.
  Array offsets_;  // The caller's; no array without pooling.
  Array kept_;     // How many ids before each position are no padding; no array if there is none.
};

// An element of a result's gradient within `limit`. With an optimizer it `keeps_infinity`, so that
// the update refuses it.
template <class T>
WIDEND_INLINE T clipped_gradient(T x, T limit, bool keeps_infinity) {
  const T unclipped = keeps_infinity ? static_cast<T>(INFINITY) : static_cast<T>(NAN);
  const T raised = x < -limit ? -limit : x;
  return ((x == unclipped) | (x == -unclipped)) ? x : raised > limit ? limit : raised;
}

}  // namespace widend::bags

// The arguments of the two functions in bags/common/backend.h.
#pragma once

#include <tuple>
#include <vector>

#include "bags/common/row_bits.h"
#include "bags/common/row_format.h"
#include "device/lookup.h"

namespace widend {

// ---- Forward ----

// Plain data. A feature's ids are at positions [first, last), in `bags` bags from `first_bag` on.
struct Feature {
  const std::byte* table;
  index_t rows;
  index_t width;
  index_t column;  // Where it starts in a row of pooled output, or in a flat one.
  index_t first, last;
  index_t first_bag, bags;
  bool keyed;
  InitialRows initial;
  const std::byte* more;  // Where a mapped table's rows from `rows` on are.
};

// The output is a matrix of format.result(), with the features side by side. Or it is flat, of
// format.real(), and has each feature's bags one after another.
struct PoolJob {
  std::vector<Feature> features;
  RowFormat format;
  Pooling pooling;
  Array ids;      // int32 or int64.
  Array slots;    // At a keyed feature's positions: the id's row, or kNoRow if it has none yet.
  Array offsets;  // int64 and valid; unused without pooling.
  Array weights;  // Of format.real(), or no array.
  bool ids_are_checked = false;  // A GPU then need not wait for a check of its own.
};

WIDEND_INLINE SegmentMode segment_mode(Pooling pooling) {
  return pooling == Pooling::mean    ? SegmentMode::mean
         : pooling == Pooling::sqrtn ? SegmentMode::sqrtn
                                     : SegmentMode::sum;
}

// What the sum of a bag of `length` > 0 ids is divided by.
template <class T>
WIDEND_INLINE T pool_divisor(Pooling pooling, index_t length) {
  return segment_divisor<T>(segment_mode(pooling), length);
}

// ---- Backward ----
// The rows of all tables are numbered as one stack, so sorting the occurrences
// of ids by row also sorts them by table.

// Plain data. The sums that an optimizer takes along a row whose columns lie in several processes.
// The first few are known. A dry run of the update finds this process's share of the next.
struct RowSums {
  double* next;  // Null for a whole row. The row's following sum is `stride` further on.
  index_t stride, known;

  template <class T>
  WIDEND_INLINE T total(T own) {
    if (!next) [[likely]] {
      return own;
    }
    double* sum = next;
    next += stride;
    if (known-- > 0) return static_cast<T>(*sum);
    *sum = own;
    return own;
  }
};

// Plain data.
struct UpdatedTable {
  std::byte *weights, *momentum, *squares;
  index_t width;
  index_t first_row;                          // In the stack.
  index_t first_occurrence, last_occurrence;  // Among the sorted occurrences.
  index_t first_partial;                      // Where its pieces' sums start.
  index_t first_new_row;  // Rows from this one on hold nothing yet, and start from `initial`.
  InitialRows initial;
  std::uint64_t noise;  // The stream for stochastic rounding.
  index_t whole_width;  // Of the table that this is a slice of.
  RowSums sums;         // Those of segment `first_segment`, which the next segments' follow.
  index_t first_segment;
  index_t safe_occurrences;  // A row with at most this many cannot overflow.
  double lr, kept;           // Its own: see rates_for.

  WIDEND_INLINE RowSums sums_of(index_t segment) const {
    return {sums.next ? sums.next + (segment - first_segment) : nullptr, sums.stride, sums.known};
  }

  // The sum of the whole piece that starts at a sorted occurrence. It covers exactly one multiple
  // of kPieceTerms, which gives it a slot of its own.
  WIDEND_INLINE index_t partial(index_t start) const {
    return first_partial + ceil_div(start - first_occurrence, kPieceTerms) * width;
  }
  WIDEND_INLINE index_t pieces() const {
    return ceil_div(last_occurrence - first_occurrence, kPieceTerms);
  }
};

// Plain data. Sorted occurrence i adds scales[i] * gradients[sources[i]:][:width] to its row's
// gradient.
struct SortedOccurrences {
  const index_t *rows, *starts, *positions;  // As in Segments.
  index_t segments;
  const index_t* sources;
  const void* scales;   // Null for all ones.
  const index_t* keys;  // By position: each occurrence's id. Null if that is its row in its table.
  const void* gradients;
  index_t alignment;  // In bytes, and at most 16: that of the gradient of each occurrence.
};

// The settings of one update, in the type of its arithmetic. Differences are taken in double.
template <class T>
struct Hyperparameters {
  T lr, eps, decay, l2, kept, beta1, rest1, beta2, rest2, unbias1, unbias2, momentum, eta, max_norm;
  T lamda1, beta;
};

template <class T>
WIDEND_INLINE Hyperparameters<T> rates_for(const UpdatedTable& table, Hyperparameters<T> shared) {
  shared.lr = static_cast<T>(table.lr);
  shared.kept = static_cast<T>(table.kept);
  return shared;
}

// In place of an optimizer: each row's weights are replaced by its gradient.
inline constexpr index_t kStoreGradient = -1;

struct UpdateJob {
  // Those that the batches used. Occurrences of keys that are not admitted lie between them.
  std::vector<UpdatedTable> tables;
  SortedOccurrences occurrences;
  DType dtype;
  index_t optimizer;
  std::tuple<Hyperparameters<float>, Hyperparameters<double>> rates;
  bool stochastic_rounding;
  // A dry run works on copies of rows. It takes the tables with `sums`, unless it is the check.
  bool is_dry_run;
  // If not null, planning includes the check: a dry run of the rows with more than
  // `safe_occurrences`. It lowers this number, on the device, to the first segment that would not
  // stay finite.
  index_t* overflowing_segment;

  index_t partial_count() const {
    return tables.back().first_partial + tables.back().pieces() * tables.back().width;
  }
  index_t widest() const { return std::ranges::max(tables, {}, &UpdatedTable::width).width; }
};

}  // namespace widend

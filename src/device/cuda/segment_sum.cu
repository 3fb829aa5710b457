// Summing each segment's rows, without atomics: one thread owns a few columns of one segment.
// A popular id would keep its threads busy for long, so its positions are first summed in aligned
// blocks of 32, those in blocks of 32 again, and so on. Any segment then takes at most 62 terms
// from each level, in an order that depends only on the ids.
#include "device/cuda/launch.h"

namespace widend::cuda {
namespace {

constexpr index_t kFan = 32;
constexpr index_t kPartialBytes = 128 * kMiB;

// The sorted positions are level 0. A "column" is one pack of one outer step.
template <class T, int kCount>
struct SumTree {
  using Values = Pack<T, kCount>;
  struct Sums {
    Wide<T> item[kCount];
  };

  const Values* values;
  index_t value_rows;
  index_t row_packs;
  const index_t* positions;
  const index_t* starts;
  index_t count;
  index_t segments;
  index_t levels;
  Sums* partials;  // Level 1, then level 2, and so on; each is (blocks, width).
  index_t first_column = 0;
  index_t width = 0;  // The columns of this pass.

  // Where a column of this pass begins in an array that has `rows` rows for each outer step.
  __device__ __forceinline__ index_t column_start(index_t column, index_t rows) const {
    const index_t whole = first_column + column;
    const index_t outer = whole < row_packs ? 0 : whole / row_packs;
    return whole + outer * (rows - 1) * row_packs;
  }

  __device__ __forceinline__ Sums* level_start(index_t level) const {
    Sums* start = partials;
    WIDEND_DO_NOT_UNROLL
    for (index_t below = 1, blocks = count / kFan; below < level; ++below, blocks /= kFan) {
      start += blocks * width;
    }
    return start;
  }

  template <class Terms>
  __device__ __forceinline__ static void add(Sums& sums, const Terms& terms) {
    WIDEND_UNROLL
    for (int k = 0; k < kCount; ++k) sums.item[k] += cast<Wide<T>>(terms.item[k]);
  }

  // Adds entries [first, last) of a level.
  __device__ __forceinline__ void add(Sums& sums, index_t level, index_t first, index_t last,
                                      index_t column) const {
    if (level > 0) {
      const Sums* terms = level_start(level) + column;
      WIDEND_DO_NOT_UNROLL
      for (; first < last; ++first) add(sums, terms[first * width]);
      return;
    }
    const Values* terms = values + column_start(column, value_rows);
    WIDEND_DO_NOT_UNROLL
    for (; first + 4 <= last; first += 4) {
      Values loaded[4];
      WIDEND_UNROLL
      for (int k = 0; k < 4; ++k) loaded[k] = terms[positions[first + k] * row_packs];
      WIDEND_UNROLL
      for (int k = 0; k < 4; ++k) add(sums, loaded[k]);
    }
    WIDEND_DO_NOT_UNROLL
    for (; first < last; ++first) add(sums, Values(terms[positions[first] * row_packs]));
  }
};

// Fills one level's blocks, or rather those that lie within a single segment: no other is read.
template <class Tree>
struct SumBlocks : Tree {
  index_t level;
  index_t span;  // The positions under one block.

  __device__ void operator()(index_t i) const {
    const index_t block = i / this->width, column = i - block * this->width;
    const index_t segment = last_at_most(this->starts, this->segments, block * span);
    if (this->starts[segment + 1] < (block + 1) * span) return;
    typename Tree::Sums sums{};
    this->add(sums, level - 1, block * kFan, (block + 1) * kFan, column);
    this->level_start(level)[i] = sums;
  }
};

template <class T, int kCount>
struct SumSegments : SumTree<T, kCount> {
  using Tree = SumTree<T, kCount>;

  void* target;
  index_t target_rows;
  bool wide;
  const index_t* rows;  // If null, segment g replaces row g.

  template <class Destination>
  __device__ __forceinline__ void finish(Destination* destination,
                                         typename Tree::Sums& sums) const {
    Destination result;
    if (rows) Tree::add(sums, Destination(*destination));
    WIDEND_UNROLL
    for (int k = 0; k < kCount; ++k) {
      result.item[k] = cast<std::remove_reference_t<decltype(result.item[0])>>(sums.item[k]);
    }
    *destination = result;
  }

  __device__ void operator()(index_t i) const {
    const index_t segment = i / this->width, column = i - segment * this->width;
    typename Tree::Sums sums{};
    index_t first = this->starts[segment], last = this->starts[segment + 1];
    WIDEND_DO_NOT_UNROLL
    for (index_t level = 0; first < last; ++level) {
      // The whole blocks in the middle are left to the next level.
      index_t up = ceil_div(first, kFan), down = last / kFan;
      const bool top = level + 1 == this->levels || up >= down;
      this->add(sums, level, first, top ? last : up * kFan, column);
      if (top) break;
      this->add(sums, level, down * kFan, last, column);
      first = up;
      last = down;
    }
    const index_t at = this->column_start(column, target_rows) +
                       (rows ? rows[segment] : segment) * this->row_packs;
    if (wide) {
      finish(static_cast<typename Tree::Sums*>(target) + at, sums);
    } else {
      finish(static_cast<typename Tree::Values*>(target) + at, sums);
    }
  }
};

// `target` and `values` are (outer, rows, columns).
template <class T, int kCount>
void sum_with_tree(const Gpu& gpu, const Array& target, const index_t* rows,
                   const Segments& segments, const Array& values) {
  using Tree = SumTree<T, kCount>;
  using Sums = typename Tree::Sums;
  const index_t count = segments.positions.size(), row_packs = values.shape()[2] / kCount;
  const index_t longest = count - segments.rows.size() + 1;
  index_t levels = 1, blocks = 0;
  for (index_t span = kFan; span <= longest; span *= kFan, ++levels) blocks += count / span;

  // The columns are taken in as many passes as keep the partial sums small.
  const index_t columns = values.shape()[0] * row_packs;
  const index_t most =
      blocks ? std::clamp<index_t>(kPartialBytes / (blocks * sizeof(Sums)), 1, columns) : columns;
  const Array partials = gpu.scratch({blocks, most, kCount}, DType::int64);
  Tree tree{values.data<typename Tree::Values>(),
            values.shape()[1],
            row_packs,
            segments.positions.data<index_t>(),
            segments.starts.data<index_t>(),
            count,
            segments.rows.size(),
            levels,
            partials.writable<Sums>()};
  for (; tree.first_column < columns; tree.first_column += most) {
    tree.width = min(most, columns - tree.first_column);
    for (index_t level = 1, span = kFan; level < levels; ++level, span *= kFan) {
      launch(gpu, count / span * tree.width, SumBlocks<Tree>{tree, level, span});
    }
    launch(gpu, tree.segments * tree.width,
           SumSegments<T, kCount>{tree, target.writable(), target.shape()[1],
                                  target.dtype() != values.dtype(), rows});
  }
}

void sum_into(const Gpu& gpu, const Array& target, const index_t* rows, const Segments& segments,
              const Array& values) {
  if (values.size() == 0 || segments.rows.size() == 0) return;
  with_type(values.dtype(), [&]<class T>() {
    // 16 bytes at a time, but no more sums than fit in registers.
    constexpr int kCount = sizeof(T) == 1 ? 8 : 16 / sizeof(T);
    const index_t alignment =
        common_alignment(values.shape()[2] * sizeof(T), values.data(), target.data());
    if (alignment >= kCount * index_t{sizeof(T)}) {
      sum_with_tree<T, kCount>(gpu, target, rows, segments, values);
    } else {
      sum_with_tree<T, 1>(gpu, target, rows, segments, values);
    }
  });
}

}  // namespace

void Gpu::segment_sum(const Array& out, const Segments& segments, const Array& values) {
  sum_into(*this, out.reshaped(Shape{1} + out.shape()), nullptr, segments,
           values.reshaped(Shape{1} + values.shape()));
}

void Gpu::segment_add(const Array& table, const Segments& segments, const Array& values) {
  sum_into(*this, table, segments.rows.data<index_t>(), segments, values);
}

}  // namespace widend::cuda

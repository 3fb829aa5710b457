// Running an operator's own reduction on the CPU.
#pragma once

#include "device/cpu/map.h"
#include "device/cpu/prefetch.h"
#include "device/cpu/short_axes.h"
#include "device/reduce_job.h"

namespace widend::cpu {

// A task reduces one piece of the axis for one tile of columns.
template <class T, class Reducer>
struct ReduceTask : ReduceJob<T> {
  using Accumulator = typename Reducer::Accumulator;
  static constexpr index_t kTile = kMostColumns, kLanes = 64;

  Reducer reducer;
  index_t tiles, first_index = 0;

  WIDEND_INLINE void add(Accumulator* __restrict totals, const T* __restrict row,
                         index_t count) const {
    for (index_t c = 0; c < count; ++c)
      totals[c] = reducer.add(totals[c], cast<Compute<T>>(row[c]));
  }

  [[gnu::always_inline]] void operator()(index_t task) const {
    const index_t inner = this->inner;
    const index_t out_row = task / tiles, column = task % tiles * kTile;
    const index_t outer = out_row / this->pieces, first = out_row % this->pieces * this->piece;
    const index_t rows = min(this->piece, this->length - first);
    const index_t index = first_index + outer * inner + column;
    const T* in = this->in + (outer * this->length + first) * inner + column;

    // Narrow rows are taken several at a time, to fill the vectors.
    const index_t columns = min(kTile, inner - column);
    index_t width = columns;
    while (2 * width <= kLanes && 2 * width <= rows * inner && tiles == 1) width *= 2;
    alignas(64) Accumulator totals[kTile];
    for (index_t c = 0; c < columns; ++c) totals[c] = reducer.start(index + c);
    for (index_t done = columns; done < width; done *= 2) {
      WIDEND_INDEPENDENT_ITERATIONS
      for (index_t c = 0; c < done; ++c) totals[done + c] = totals[c];
    }
    const index_t step = max(width, inner), end = rows * inner;
    index_t at = 0;
    if (step == kLanes) {
      for (; at + kLanes <= end; at += kLanes) {
        prefetch_ahead(in + at, kLanes * sizeof(T));
        add(totals, in + at, kLanes);
      }
    }
    for (; at < end; at += step) add(totals, in + at, min(width, end - at));
    while (width > columns) {
      width /= 2;
      WIDEND_INDEPENDENT_ITERATIONS
      for (index_t c = 0; c < width; ++c) totals[c] = reducer.merge(totals[c], totals[width + c]);
    }
    using Result = Writer::Widest<decltype(reducer.result(totals[0]))>;
    Result results[kTile];
    for (index_t c = 0; c < columns; ++c) results[c] = cast<Result>(reducer.result(totals[c]));
    convert_elements(this->out.dtype(), this->out.at(first_index + out_row * inner + column),
                     kIsFloat<Result> ? DType::float64 : DType::int64, results, columns);
  }
};

template <class T, class Reducer>
void reduce(const Reducer& reducer, const ReduceJob<T>& a) {
  using Task = ReduceTask<T, Reducer>;
  if (a.pieces == 1 && has_short_axes(a.outer, a.length, a.inner)) {
    return side_by_side(a.in, {a.outer, a.length, a.inner}, sizeof(T),
                        [&](index_t first, index_t columns, const void* matrix) {
                          Task task{a, reducer, 1, first};
                          task.in = static_cast<const T*>(matrix);
                          task.inner = columns;
                          for_each(1, task, 1);
                        });
  }
  const index_t tiles = ceil_div(a.inner, Task::kTile);
  const index_t bytes = a.piece * min(a.inner, Task::kTile) * index_t{sizeof(T)};
  for_each(a.outer * a.pieces * tiles, Task{a, reducer, tiles}, max(bytes, 64));
}

}  // namespace widend::cpu

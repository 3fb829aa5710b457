// Running an operator's own reduction on the CPU. Tiles and threads are compiled once, in
// reduce_axis.cc; a reducer adds only its inner loops.
#pragma once

#include "device/cpu/map.h"
#include "device/cpu/prefetch.h"
#include "device/reduce_job.h"

namespace widend::cpu {

inline constexpr index_t kReduceLanes = 64, kLargestAccumulator = 16;

// The steps of reducing one piece of the axis for one tile of columns. Narrow rows are taken
// several at a time, to fill the vectors, so there are `width` totals for the `columns`.
struct ReduceLoops {
  void (*start)(const void* totals_class, void* totals, index_t index, index_t columns,
                index_t width);
  // Adds the runs of `width` elements that start `step` apart, up to element `end`.
  void (*add)(const void* reducer, void* totals, const void* in, index_t width, index_t step,
              index_t end);
  void (*finish)(void* results, void* totals, index_t columns, index_t width);
  const void *totals_class, *reducer;
  index_t element_bytes;
  DType result_dtype;
};

void reduce_tiles(const ReduceLoops& loops, const ReduceJob& job);

// The commonest tile, for which loops of a known length are much quicker.
WIDEND_INLINE bool is_one_long_line(index_t columns, index_t width) {
  return columns == 1 && width == kReduceLanes;
}

template <class Totals>
struct StartTotals {
  [[gnu::always_inline]] static void run(const void* totals_class, void* room, index_t index,
                                         index_t columns, index_t width) {
    const Totals own = *static_cast<const Totals*>(totals_class);
    auto* const totals = static_cast<typename Totals::Accumulator*>(room);
    if (is_one_long_line(columns, width)) {
      const auto empty = own.start(index);
      for (index_t c = 0; c < kReduceLanes; ++c) totals[c] = empty;
      return;
    }
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t c = 0; c < columns; ++c) totals[c] = own.start(index + c);
    for (index_t done = columns; done < width; done *= 2) {
      WIDEND_INDEPENDENT_ITERATIONS
      for (index_t c = 0; c < done; ++c) totals[done + c] = totals[c];
    }
  }
};

template <class T, class Reducer>
struct AddToTotals {
  using Accumulator = typename Reducer::Accumulator;

  [[gnu::always_inline]] static void run(const void* shared, void* room, const void* elements,
                                         index_t width, index_t step, index_t end) {
    const Reducer reducer = *static_cast<const Reducer*>(shared);
    const T* const in = static_cast<const T*>(elements);
    auto* const totals = static_cast<Accumulator*>(room);
    index_t at = step == kReduceLanes ? add_whole_runs(reducer, totals, in, end) : 0;
    for (; at < end; at += step) {
      const index_t count = min(width, end - at);
      WIDEND_INDEPENDENT_ITERATIONS
      for (index_t c = 0; c < count; ++c)
        totals[c] = reducer.add(totals[c], cast<Compute<T>>(in[at + c]));
    }
  }

  // The totals stay in registers here. Returns how many elements it took.
  WIDEND_INLINE static index_t add_whole_runs(const Reducer& reducer,
                                              Accumulator* __restrict totals,
                                              const T* __restrict in, index_t end) {
    index_t at = 0;
    for (; at + kReduceLanes <= end; at += kReduceLanes) {
      prefetch_ahead(in + at, kReduceLanes * sizeof(T));
      for (index_t c = 0; c < kReduceLanes; ++c)
        totals[c] = reducer.add(totals[c], cast<Compute<T>>(in[at + c]));
    }
    return at;
  }
};

template <class Totals>
struct FinishTotals {
  using Accumulator = typename Totals::Accumulator;
  using Result = Writer::Widest<decltype(Totals::result(Accumulator()))>;

  [[gnu::always_inline]] static void run(void* results, void* room, index_t columns,
                                         index_t width) {
    auto* const totals = static_cast<Accumulator*>(room);
    if (is_one_long_line(columns, width)) {
      *static_cast<Result*>(results) = cast<Result>(Totals::result(merged<kReduceLanes>(totals)));
      return;
    }
    while (width > columns) {
      width /= 2;
      WIDEND_INDEPENDENT_ITERATIONS
      for (index_t c = 0; c < width; ++c) totals[c] = Totals::merge(totals[c], totals[width + c]);
    }
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t c = 0; c < columns; ++c)
      static_cast<Result*>(results)[c] = cast<Result>(Totals::result(totals[c]));
  }

  template <index_t kWidth>
  WIDEND_INLINE static Accumulator merged(const Accumulator* totals) {
    if constexpr (kWidth == 1) {
      return totals[0];
    } else {
      Accumulator halved[kWidth / 2];
      WIDEND_KEEP_LOOP
      for (index_t c = 0; c < kWidth / 2; ++c)
        halved[c] = Totals::merge(totals[c], totals[kWidth / 2 + c]);
      return merged<kWidth / 2>(halved);
    }
  }
};

template <class T, class Reducer>
void reduce(const Reducer& reducer, const ReduceJob& job) {
  using Totals = typename Reducer::Totals;
  static_assert(sizeof(typename Totals::Accumulator) <= kLargestAccumulator);
  reduce_tiles(
      {compiled<StartTotals<Totals>>(), compiled<AddToTotals<T, Reducer>>(),
       compiled<FinishTotals<Totals>>(), static_cast<const Totals*>(&reducer), &reducer, sizeof(T),
       kIsFloat<typename FinishTotals<Totals>::Result> ? DType::float64 : DType::int64},
      job);
}

}  // namespace widend::cpu

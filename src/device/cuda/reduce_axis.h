// Running a reduction on a GPU.
#pragma once

#include "device/cuda/launch.h"
#include "device/reduce_job.h"

namespace widend::cuda {

// A team of `columns` x `splitters` threads reduces one piece of the axis for one tile of columns.
// Its threads read neighbouring elements, and a block holds as many teams as fit.
template <class T, class Reducer>
struct ReducePieces {
  using Accumulator = typename Reducer::Accumulator;

  ReduceJob a;
  Reducer reducer;
  int columns, splitters;
  index_t tiles, tasks;

  __device__ void operator()(index_t block) const {
    __shared__ Accumulator totals[kBlockThreads];
    const int thread = thread_in_block(), team = columns * splitters;
    const int splitter = thread % team / columns;
    const index_t task = block * (kBlockThreads / team) + thread / team;
    const index_t out_row = task / tiles, column = task % tiles * columns + thread % columns;
    const bool active = task < tasks && column < a.inner;

    Accumulator total = {};
    if (active) {
      const index_t outer = out_row / a.pieces, first = out_row % a.pieces * a.piece;
      const index_t last = min(a.length, first + a.piece);
      const T* terms = reinterpret_cast<const T*>(a.in) + outer * a.length * a.inner + column;
      total = reducer.start(outer * a.inner + column);
      for (index_t i = first + splitter; i < last; i += splitters) {
        total = reducer.add(total, cast<Compute<T>>(terms[i * a.inner]));
      }
    }
    for (int half = splitters / 2; half > 0; half /= 2) {
      if (splitter >= half && splitter < 2 * half) totals[thread] = total;
      __syncthreads();
      if (splitter < half) total = reducer.merge(total, totals[thread + half * columns]);
    }
    if (active && splitter == 0) a.out.set(out_row * a.inner + column, reducer.result(total));
    if (splitters > 1) __syncthreads();  // The block's next turn writes `totals` again.
  }
};

template <class T, class Reducer>
void reduce(const Gpu& gpu, const Reducer& reducer, const ReduceJob& a) {
  const int columns = power_of_two_for(a.inner, kWarpThreads);
  const int splitters = power_of_two_for(a.piece / 4, kBlockThreads / columns);
  const index_t tiles = ceil_div(a.inner, columns), tasks = a.outer * a.pieces * tiles;
  launch<kBlockThreads>(gpu, ceil_div(tasks, kBlockThreads / (columns * splitters)),
                        ReducePieces<T, Reducer>{a, reducer, columns, splitters, tiles, tasks});
}

}  // namespace widend::cuda

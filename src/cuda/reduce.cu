// Sums along an axis. The order of additions depends on the shape alone.
#include "cuda/launch.h"

namespace widend::cuda {
namespace {

constexpr index_t kTermsPerThread = 256;

int power_of_two_for(index_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<index_t>(count, 1, most)));
}

// A team of `columns` x `splitters` threads sums one piece of the axis for one tile of columns.
// Its threads read neighbouring elements, and a block holds as many teams as fit.
template <class T>
struct SumPieces {
  void* out;
  DType out_dtype;
  const T* in;
  index_t length, inner;
  int columns, splitters;
  index_t pieces, tiles, tasks;

  __device__ void operator()(index_t block) const {
    __shared__ Wide<T> sums[kBlockThreads];
    const int thread = thread_in_block(), team = columns * splitters;
    const int splitter = thread % team / columns;
    const index_t task = block * (kBlockThreads / team) + thread / team;
    const index_t out_row = task / tiles, column = task % tiles * columns + thread % columns;
    const bool active = task < tasks && column < inner;

    Wide<T> sum = 0;
    if (active) {
      const index_t piece = splitters * kTermsPerThread, first = out_row % pieces * piece;
      const index_t last = lesser(length, first + piece);
      const T* terms = in + out_row / pieces * length * inner + column;
      for (index_t i = first + splitter; i < last; i += splitters) {
        sum += cast<Wide<T>>(terms[i * inner]);
      }
    }
    for (int half = splitters / 2; half > 0; half /= 2) {
      if (splitter >= half && splitter < 2 * half) sums[thread] = sum;
      __syncthreads();
      if (splitter < half) sum += sums[thread + half * columns];
    }
    if (active && splitter == 0) store_as(out_dtype, out, out_row * inner + column, sum);
    if (splitters > 1) __syncthreads();  // The block's next turn writes `sums` again.
  }
};

}  // namespace

void Gpu::sum(const Array& out, const Array& in) {
  if (out.size() == 0) return;
  const index_t outer = in.shape()[0], length = in.shape()[1], inner = in.shape()[2];
  const int columns = power_of_two_for(inner, kWarpThreads);
  const int splitters = power_of_two_for(length / 4, kBlockThreads / columns);
  const index_t pieces = greater(1, ceil_div(length, splitters * kTermsPerThread));
  const index_t tiles = ceil_div(inner, columns), tasks = outer * pieces * tiles;
  const Array sums = pieces == 1 ? out : scratch({outer, pieces, inner}, wide_dtype(in.dtype()));
  with_type(in.dtype(), [&]<class T>() {
    launch<kBlockThreads>(*this, ceil_div(tasks, kBlockThreads / (columns * splitters)),
                          SumPieces<T>{sums.writable(), sums.dtype(), in.data<T>(), length, inner,
                                       columns, splitters, pieces, tiles, tasks});
  });
  if (pieces > 1) sum(out, sums);
}

}  // namespace widend::cuda

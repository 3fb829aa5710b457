#include "device/cuda/scan.h"

#include "device/cuda/launch.h"

namespace widend::cuda {
namespace {

// A warp runs down one piece of a tile of columns. Its lanes cover as many whole steps as fit, so
// they touch neighbouring elements however few the columns are.
template <class T>
struct ScanTile {
  static constexpr int kInFlight = 4;

  T* out;
  const T* in;
  const Wide<T>* ends;
  index_t length, inner, piece, pieces, tiles;
  int columns;
  bool reversed;

  __device__ void operator()(index_t task) const {
    const index_t row = task / tiles, column = (task - row * tiles) * columns + lane() % columns;
    const index_t outer = row / pieces, first = (row - outer * pieces) * piece;
    const index_t count = min(piece, length - first), way = reversed ? -1 : 1;
    const index_t start = (outer * length + first + (reversed ? count - 1 : 0)) * inner + column;
    const bool continues = reversed ? first + count < length : first > 0;
    const int steps = kWarpThreads / columns, own = lane() / columns;
    Wide<T> carried = continues && column < inner ? ends[(row - way) * inner + column] : 0;
    for (index_t done = 0; done < count; done += kInFlight * steps) {
      T terms[kInFlight];
      WIDEND_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const index_t step = done + k * steps + own;
        terms[k] = step < count && column < inner ? in[start + step * way * inner] : T{};
      }
      WIDEND_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        Wide<T> sum = cast<Wide<T>>(terms[k]);
        for (int back = columns; back < kWarpThreads; back *= 2) {
          const Wide<T> before = __shfl_sync(kAllLanes, sum, (lane() - back) & (kWarpThreads - 1));
          if (lane() >= back) sum += before;
        }
        sum += carried;
        const index_t step = done + k * steps + own;
        if (step < count && column < inner) out[start + step * way * inner] = cast<T>(sum);
        carried = steps == 1 ? sum : __shfl_sync(kAllLanes, sum, lane() | (kWarpThreads - columns));
      }
    }
  }
};

}  // namespace

index_t scan_piece_for(index_t inner) {
  return 128 * kWarpThreads / power_of_two_for(inner, kWarpThreads);
}

void scan_pieces(const Gpu& gpu, const Array& out, const Array& in, const Array& ends,
                 index_t piece, bool reversed) {
  const index_t length = in.shape()[1], inner = in.shape()[2], pieces = ceil_div(length, piece);
  const int columns = power_of_two_for(inner, kWarpThreads);
  const index_t tiles = ceil_div(inner, columns);
  with_type(in.dtype(), [&]<class T>() {
    launch<kWarpThreads>(gpu, in.shape()[0] * pieces * tiles,
                         ScanTile<T>{out.writable<T>(), in.data<T>(), ends.data<Wide<T>>(), length,
                                     inner, piece, pieces, tiles, columns, reversed});
  });
}

}  // namespace widend::cuda

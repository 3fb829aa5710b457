// Copies between strided views. Neighbouring lanes read and write neighbouring memory where the
// views allow it.
#include <utility>

#include "core/offset_calculator.h"
#include "device/cuda/launch.h"

namespace widend::cuda {
namespace {

using Layout = OffsetCalculator<2>;
enum Side { kTo, kFrom };

template <class Unit>
struct CopyUnits {
  Unit* to;
  const Unit* from;
  Layout layout;

  __device__ void operator()(index_t i) const {
    index_t offsets[2];
    layout.locate(i, offsets);
    to[offsets[kTo]] = from[offsets[kFrom]];
  }
};

constexpr int kSide = kWarpThreads, kRowsAtOnce = kBlockThreads / kSide;

// The source is contiguous along `columns`, and the target along `rows`. A block turns a square
// tile in shared memory, whose spare column keeps a warp's accesses in different banks.
template <class Unit>
struct Transpose {
  Unit* to;
  const Unit* from;
  Layout outer;  // The other axes.
  index_t rows, columns, row_stride, column_stride;

  __device__ void operator()(index_t task) const {
    __shared__ Unit tile[kSide][kSide + 1];
    const index_t across = ceil_div(columns, kSide), down = ceil_div(rows, kSide);
    const index_t band = quotient(task, across), matrix = quotient(band, down);
    const index_t top = (band - matrix * down) * kSide, left = (task - band * across) * kSide;
    index_t offsets[2];
    outer.locate(matrix, offsets);
    const int first = thread_in_block() / kSide;
    Unit values[kSide / kRowsAtOnce];
    WIDEND_UNROLL
    for (int k = 0; k < kSide / kRowsAtOnce; ++k) {
      const index_t row = min(top + first + k * kRowsAtOnce, rows - 1);
      values[k] = from[offsets[kFrom] + row * row_stride + min(left + lane(), columns - 1)];
    }
    WIDEND_UNROLL
    for (int k = 0; k < kSide / kRowsAtOnce; ++k) tile[first + k * kRowsAtOnce][lane()] = values[k];
    __syncthreads();
    WIDEND_UNROLL
    for (int k = 0; k < kSide / kRowsAtOnce; ++k) {
      const int column = first + k * kRowsAtOnce;
      if (left + column < columns && top + lane() < rows)
        to[offsets[kTo] + (left + column) * column_stride + top + lane()] = tile[lane()][column];
    }
    __syncthreads();  // The block's next turn writes the tile again.
  }
};

// The axis along which a side is contiguous for long enough to fill half a tile, or -1.
index_t contiguous_axis(const Layout& layout, Side side) {
  for (index_t axis = 0; axis < layout.rank; ++axis) {
    if (layout.strides[side][axis] == 1 && layout.extents[axis] >= kSide / 2) return axis;
  }
  return -1;
}

// Where both sides run along the last axis, counts in the widest unit that they allow. Returns the
// unit's size.
index_t widen(Layout& layout, index_t element, const void* to, const void* from) {
  const index_t last = layout.rank - 1;
  if (layout.strides[kTo][last] != 1 || layout.strides[kFrom][last] != 1) return element;
  index_t steps = layout.extents[last];
  for (index_t axis = 0; axis < last; ++axis)
    steps |= layout.strides[kTo][axis] | layout.strides[kFrom][axis];
  const index_t unit = common_alignment((steps & 15) * element, to, from), factor = unit / element;
  if (factor <= 1) return element;
  layout.extents[last] /= factor;
  for (index_t axis = 0; axis < last; ++axis) {
    for (auto& strides : layout.strides) strides[axis] /= factor;
  }
  return unit;
}

}  // namespace

void Gpu::copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                       const StridedView& from_view) {
  const index_t size = to_view.shape.size(), element = size_of(to.dtype());
  if (size == 0) return;
  void* target = to.writable() + to_view.offset * element;
  const void* source = from.data() + from_view.offset * element;
  Layout layout(to_view.shape, {to_view.strides, from_view.strides});
  const index_t down = contiguous_axis(layout, kTo), across = contiguous_axis(layout, kFrom);
  if (down < 0 || across < 0 || down == across) {
    const index_t unit = widen(layout, element, target, source);
    return with_unit(unit, [&]<class Unit>() {
      launch(*this, size / (unit / element),
             CopyUnits<Unit>{static_cast<Unit*>(target), static_cast<const Unit*>(source), layout});
    });
  }
  const index_t rows = std::exchange(layout.extents[down], 1);
  const index_t columns = std::exchange(layout.extents[across], 1);
  with_unit(element, [&]<class Unit>() {
    launch<kBlockThreads>(
        *this, size / rows / columns * ceil_div(rows, kSide) * ceil_div(columns, kSide),
        Transpose<Unit>{static_cast<Unit*>(target), static_cast<const Unit*>(source), layout, rows,
                        columns, layout.strides[kFrom][down], layout.strides[kTo][across]});
  });
}

}  // namespace widend::cuda

#include "cpu/strided.h"

#include <cstring>

#include "core/pages.h"
#include "cpu/cpu_device.h"

namespace widend::cpu {
namespace {

template <class T>
void copy_run(T* to, index_t to_stride, const T* from, index_t from_stride, index_t count) {
  if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, *from);
  } else if (to_stride == 1 && from_stride == 1 && count > 8) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    for (index_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// The offset of the element at a row-major `position` in a box.
index_t offset_at(index_t position, const Shape& shape, const Shape& strides) {
  index_t offset = 0;
  for (index_t axis = shape.rank() - 1; axis >= 0; --axis) {
    offset += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return offset;
}

// The pointer through which to write a strided box, after telling its storage which pages that is.
std::byte* writable_box(const Shape& shape, const Strided& box) {
  if (box.strides == shape.strides()) return box.array.view(box.offset, shape).writable();
  const index_t element = size_of(box.array.dtype());
  index_t lowest = box.offset;
  Shape steps = box.strides;
  for (index_t axis = 0; axis < shape.rank(); ++axis) {
    lowest += lesser(0, steps[axis] * (shape[axis] - 1));
    steps[axis] = std::abs(steps[axis]) * element;
  }
  // Inner axes that leave no whole page out make one run.
  index_t outer = shape.rank();
  index_t run = element;
  for (; outer > 0 && (shape[outer - 1] == 1 || steps[outer - 1] < run + page_size()); --outer) {
    run += steps[outer - 1] * (shape[outer - 1] - 1);
  }
  const Shape runs = shape.slice(0, outer);
  box.array.storage().will_write_scattered(runs.size(), run, [&](index_t i) {
    return box.array.data() + lowest * element + offset_at(i, runs, steps);
  });
  box.array.storage().count_write();
  return const_cast<std::byte*>(box.array.data()) + box.offset * element;
}

// If the source is contiguous along another axis than the target's last, copies tiles of those two
// axes, so that both sides use whole cache lines.
bool copy_transposed(std::byte* to, const std::byte* from, Layout<2> layout, index_t element) {
  const index_t last = layout.rank - 1;
  const index_t *to_strides = layout.strides[0], *from_strides = layout.strides[1];
  const index_t other = std::find(from_strides, from_strides + last, 1) - from_strides;
  if (other == last || to_strides[last] != 1 || from_strides[last] == 0) return false;
  const index_t rows = layout.extents[last], columns = layout.extents[other];
  if (rows * columns < 64) return false;
  const index_t to_stride = to_strides[other], from_stride = from_strides[last];

  // The layout now walks tiles. One that is thin on one side is longer on the other.
  const index_t side = 1024 / element, area = 64 * kKiB / element;
  const index_t height = lesser(rows, greater(side, area / columns));
  const index_t width = lesser(columns, greater(side, area / height));
  layout.extents[last] = ceil_div(rows, height);
  layout.extents[other] = ceil_div(columns, width);
  index_t tiles = 1, after_other = 1;
  for (index_t axis = 0; axis <= last; ++axis) {
    tiles *= layout.extents[axis];
    if (axis > other) after_other *= layout.extents[axis];
  }
  for (auto& strides : layout.strides) {
    strides[last] *= height;
    strides[other] *= width;
  }
  parallel_for(tiles, grain_for(height * width * element), [&](index_t tile, index_t end) {
    for (; tile < end; ++tile) {
      index_t start[2];
      layout.locate(tile, start);
      const index_t row = tile % layout.extents[last] * height;
      const index_t column = tile / after_other % layout.extents[other] * width;
      kernels().transpose(to + start[0] * element, to_stride, from + start[1] * element,
                          from_stride, lesser(height, rows - row), lesser(width, columns - column),
                          element);
    }
  });
  return true;
}

}  // namespace

void StridedCopy::run(std::byte* to, const std::byte* from, index_t first, index_t last,
                      index_t to_skip) const {
  const auto walk = [&]<class T>(T*) {
    const index_t inner = layout_.rank - 1;
    const index_t *extents = layout_.extents, *to_strides = layout_.strides[0],
                  *from_strides = layout_.strides[1];
    index_t index[kMaxRank], start[2];
    for (index_t axis = inner, rest = first; axis >= 0; rest /= extents[axis--]) {
      index[axis] = rest % extents[axis];
    }
    layout_.locate(first, start);
    index_t to_at = start[0] - to_skip, from_at = start[1];
    for (index_t left = last - first; left > 0;) {
      const index_t count = lesser(left, extents[inner] - index[inner]);
      copy_run(reinterpret_cast<T*>(to) + to_at, to_strides[inner],
               reinterpret_cast<const T*>(from) + from_at, from_strides[inner], count);
      left -= count;
      for (index_t axis = inner, step = count; axis >= 0; --axis, step = 1) {
        const bool carries = index[axis] + step == extents[axis];
        if (carries) step -= extents[axis];
        index[axis] += step;
        to_at += step * to_strides[axis];
        from_at += step * from_strides[axis];
        if (!carries) break;
      }
    }
  };
  switch (element_bytes_) {
    case 1: return walk(static_cast<std::uint8_t*>(nullptr));
    case 2: return walk(static_cast<std::uint16_t*>(nullptr));
    case 4: return walk(static_cast<std::uint32_t*>(nullptr));
    default: return walk(static_cast<std::uint64_t*>(nullptr));
  }
}

void CpuDevice::copy_strided(const Shape& shape, const Strided& to, const Strided& from) {
  if (shape.size() == 0) return;
  const index_t element = size_of(to.array.dtype());
  const std::byte* source = from.array.data() + from.offset * element;
  from.array.storage().will_read_scattered(shape.size(), [&](index_t i) {
    return source + offset_at(i, shape, from.strides) * element;
  });
  std::byte* target = writable_box(shape, to);
  if (copy_transposed(target, source, {shape, {to.strides, from.strides}}, element)) return;
  const StridedCopy copy(shape, to.strides, from.strides, element);
  parallel_for(shape.size(), grain_for(element),
               [&](index_t first, index_t last) { copy.run(target, source, first, last); });
}

}  // namespace widend::cpu

#include "device/cpu/strided.h"

#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/cpu/prefetch.h"
#include "memory/pages.h"

namespace widend::cpu {
namespace {

// Short runs are worth streaming only as whole lines, since a part of one has to be read anyway.
bool is_whole_lines(const void* start, index_t bytes) {
  return (reinterpret_cast<std::uintptr_t>(start) | bytes) % kLine == 0;
}

template <class T>
void copy_run(T* to, index_t to_stride, const T* from, index_t from_stride, index_t count,
              const Stream* stream) {
  const index_t bytes = count * index_t{sizeof(T)};
  if (stream && to_stride == 1 && from_stride == 1 &&
      (bytes >= 2 * kKiB || is_whole_lines(to, bytes))) {
    stream->copy(reinterpret_cast<std::byte*>(to), reinterpret_cast<const std::byte*>(from), bytes);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, *from);
  } else if (to_stride == 1 && from_stride == 1 && count > 8) {
    std::memcpy(to, from, bytes);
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

// Calls notify(count, bytes, start) with ranges that hold all of a view.
template <class Notify>
void with_runs_of(const Array& array, const StridedView& view, const Notify& notify) {
  const Shape& shape = view.shape;
  const index_t element = size_of(array.dtype());
  index_t lowest = view.offset;
  Shape steps = view.strides;
  for (index_t axis = 0; axis < shape.rank(); ++axis) {
    lowest += min(0, steps[axis] * (shape[axis] - 1));
    steps[axis] = std::abs(steps[axis]) * element;
  }
  // Inner axes that leave no whole page out make one run.
  index_t outer = shape.rank();
  index_t run = element;
  for (; outer > 0 && (shape[outer - 1] == 1 || steps[outer - 1] < run + page_size()); --outer) {
    run += steps[outer - 1] * (shape[outer - 1] - 1);
  }
  const Shape runs = shape.slice(0, outer);
  notify(runs.size(), run,
         [&](index_t i) { return array.address() + lowest * element + offset_at(i, runs, steps); });
}

// The pointer through which to write a strided view, after telling its storage which pages that is.
std::byte* writable_view(const Array& array, const StridedView& view) {
  if (view.is_contiguous()) return array.view(view.offset, view.shape).writable();
  with_runs_of(array, view, [&](index_t count, index_t bytes, RangeStarts start) {
    array.storage().fill(count, bytes, start);
    array.storage().will_write_scattered(count, bytes, start);
  });
  array.storage().count_write();
  return const_cast<std::byte*>(array.address()) + view.offset * size_of(array.dtype());
}

constexpr index_t kTileBytes = 64 * kKiB;

// If the source is contiguous along another axis than the target's last, copies tiles of those two
// axes, so that both sides use whole cache lines.
bool copy_transposed(std::byte* to, const std::byte* from, OffsetCalculator<2> layout,
                     index_t element, bool streams) {
  const index_t last = layout.rank - 1;
  const index_t *to_strides = layout.strides[0], *from_strides = layout.strides[1];
  const index_t other = std::find(from_strides, from_strides + last, 1) - from_strides;
  if (other == last || to_strides[last] != 1 || from_strides[last] == 0) return false;
  const index_t rows = layout.extents[last], columns = layout.extents[other];
  if (rows * columns < 64) return false;
  const index_t to_stride = to_strides[other], from_stride = from_strides[last];

  // The layout now walks tiles. One that is thin on one side is longer on the other.
  const index_t side = element < 8 ? 128 : 64, area = kTileBytes / element;
  const index_t height = min(rows, max(side, area / columns));
  const index_t width = min(columns, max(side, area / height));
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
  const bool buffers =
      streams && (height >= side || is_whole_lines(to, (height | to_stride) * element));
  parallel_for(tiles, grain_for(height * width * element), [&](index_t tile, index_t end) {
    // Writes that are far apart often compete for one set of the cache. Within the buffer they do
    // not.
    const index_t pitch = round_up(height * element, 2 * kLine) + kLine;
    const Array buffer = buffers ? scratch({width, pitch}, DType::uint8) : Array();
    for (; tile < end; ++tile) {
      index_t start[2];
      layout.locate(tile, start);
      const index_t down = min(height, rows - tile % layout.extents[last] * height);
      const index_t across =
          min(width, columns - tile / after_other % layout.extents[other] * width);
      std::byte* target = to + start[0] * element;
      kernels().transpose(buffers ? buffer.writable() : target,
                          buffers ? pitch / element : to_stride, from + start[1] * element,
                          from_stride, down, across, element);
      if (!buffers) continue;
      const Stream stream;
      for (index_t j = 0; j < across; ++j) {
        stream.copy(target + j * to_stride * element, buffer.data() + j * pitch, down * element);
      }
    }
  });
  return true;
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const Shape& to_strides, const Shape& from_strides,
                         index_t element_bytes)
    : layout_(shape, {to_strides, from_strides}), element_bytes_(element_bytes) {
  index_t rank = layout_.rank;
  if (layout_.extents[rank - 1] > 12) return;
  while (rank > 1 && layout_.extents[rank - 1] <= kLargestCell / cell_)
    cell_ *= layout_.extents[--rank];
  for (index_t k = 0; k < cell_; ++k) layout_.locate(k, offsets_[k]);
  layout_.rank = rank;
}

template <class T>
void StridedCopy::walk(T* to, const T* from, index_t first, index_t last, index_t to_skip,
                       const Stream* stream) const {
  const index_t inner = layout_.rank - 1;
  const index_t *extents = layout_.extents, *to_strides = layout_.strides[0],
                *from_strides = layout_.strides[1];
  const index_t to_step = to_strides[inner], from_step = from_strides[inner];
  index_t index[kMaxRank], start[2];
  if (cell_ > 1) {
    // The range may begin and end inside a cell.
    const auto copy_one = [&](index_t position) {
      layout_.locate(position / cell_, start);
      const index_t* offset = offsets_[position % cell_];
      to[start[0] + offset[0] - to_skip] = from[start[1] + offset[1]];
    };
    while (first < last && first % cell_) copy_one(first++);
    while (first < last && last % cell_) copy_one(--last);
    first /= cell_;
    last /= cell_;
  }
  for (index_t axis = inner, rest = first; axis >= 0; rest /= extents[axis--]) {
    index[axis] = rest % extents[axis];
  }
  layout_.locate(first, start);
  index_t to_at = start[0] - to_skip, from_at = start[1];
  for (index_t left = last - first; left > 0;) {
    const index_t count = min(min(left, extents[inner] - index[inner]), cell_ > 1 ? 64 : left);
    if (cell_ == 1) copy_run(to + to_at, to_step, from + from_at, from_step, count, stream);
    for (index_t k = 0; cell_ > 1 && k < cell_; ++k) {
      T* target = to + (to_at + offsets_[k][0]);
      const T* source = from + (from_at + offsets_[k][1]);
#pragma GCC unroll 4
      for (index_t i = 0; i < count; ++i) target[i * to_step] = source[i * from_step];
    }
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
}

void StridedCopy::run(std::byte* to, const std::byte* from, index_t first, index_t last,
                      index_t to_skip, const Stream* stream) const {
  const auto as = [&]<class T>(T) {
    walk(reinterpret_cast<T*>(to), reinterpret_cast<const T*>(from), first, last, to_skip, stream);
  };
  switch (element_bytes_) {
    case 1: return as(std::uint8_t{});
    case 2: return as(std::uint16_t{});
    case 4: return as(std::uint32_t{});
    case 8: return as(std::uint64_t{});
    default: return as(std::array<std::uint64_t, 2>{});
  }
}

void CpuDevice::copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                             const StridedView& from_view) {
  const Shape& shape = to_view.shape;
  if (shape.size() == 0) return;
  const index_t element = size_of(to.dtype());
  if (from.storage().pending_fill) {
    with_runs_of(from, from_view, [&](index_t count, index_t bytes, RangeStarts start) {
      from.storage().fill(count, bytes, start);
    });
  }
  const std::byte* source = from.address() + from_view.offset * element;
  from.storage().will_read_scattered(shape.size(), element, [&](index_t i) {
    return source + offset_at(i, shape, from_view.strides) * element;
  });
  std::byte* target = writable_view(to, to_view);
  // A large array is often filled in pieces, as by `concat` or from other ranks.
  const bool streams = is_beyond_caches(to.bytes()) && shape.size() * element >= kMiB;
  if (copy_transposed(target, source, {shape, {to_view.strides, from_view.strides}}, element,
                      streams))
    return;
  const StridedCopy copy(shape, to_view.strides, from_view.strides, element);
  parallel_for(shape.size(), grain_for(element), [&](index_t first, index_t last) {
    std::optional<Stream> stream;
    if (streams) stream.emplace();
    copy.run(target, source, first, last, 0, stream ? &*stream : nullptr);
  });
}

}  // namespace widend::cpu

// Averaging the bins of regions of interest. A kind of bin derives from RegionGrid, and has
// visit(region, group, y, x, visitor), which gives that bin's points to one of interpolation.h's.
#pragma once

#include "ops/detection/boxes.h"
#include "ops/detection/interpolation.h"

namespace widend {

// Along each axis of a bin, where the caller says how many.
inline constexpr index_t kMostBinPoints = 1024;

struct RegionGrid {
  Reader rois;
  index_t roi_width, channels, height, width, rows, columns;
  index_t depth;  // The input channels for each one of the result.
  ChannelBlocks blocks;
  double scale;

  // For a result of `shape`, whose channels are in `groups` with points of their own.
  static RegionGrid of(const Shape& data, const Array& rois, const Shape& shape, double scale,
                       index_t groups = 1) {
    return {Reader(rois),
            rois.shape()[1],
            data[1],
            data[2],
            data[3],
            shape[2],
            shape[3],
            data[1] / max(shape[1], 1),
            {groups, shape[1] / groups},
            scale};
  }
  template <class Real>
  WIDEND_INLINE Real entry(index_t region, index_t k) const {
    return Real(rois.get(region * roi_width + k));
  }
  WIDEND_INLINE Planes planes(index_t sample, const ChannelBlock& block) const {
    return {(sample * channels + block.first * depth) * height * width, depth * height * width,
            block.count, width};
  }
  WIDEND_INLINE index_t result(index_t region, index_t channel, index_t y, index_t x) const {
    return ((region * blocks.groups * blocks.group_size + channel) * rows + y) * columns + x;
  }
};

template <class Bins>
struct AverageBin {
  Bins bins;
  Pixels image;
  Writer out;

  WIDEND_INLINE void operator()(const Position& at) const {
    const ChannelBlock block = bins.blocks[at.c];
    const index_t sample = bins.rois.id(at.n * bins.roi_width);
    SumPoints sum{image, bins.planes(max(sample, 0), block)};
    if (sample >= 0) bins.visit(at.n, block.group, at.y, at.x, sum);
    WIDEND_KEEP_LOOP
    for (index_t c = 0; c < block.count; ++c) {
      out.set(bins.result(at.n, block.first + c, at.y, at.x), sum.sums[c]);
    }
  }
};

// An item is a block of channels of one sample, which goes through that sample's regions in order.
template <class Bins>
struct SpreadBins {
  Bins bins;
  Reader dy;
  const index_t *samples, *order;  // The regions' samples, sorted, and whose they are.
  index_t regions, origin;
  double* sums;  // Of the samples from `origin` on.

  WIDEND_INLINE void operator()(index_t i) const {
    const ChannelBlock block = bins.blocks[i % bins.blocks.count()];
    const index_t sample = origin + i / bins.blocks.count(), size = bins.rows * bins.columns;
    SpreadPoints spread{sums, bins.planes(sample - origin, block)};
    index_t k = last_at_most(samples, regions, sample - 1);
    for (k += samples[k] < sample; k < regions && samples[k] == sample; ++k) {
      for (index_t bin = 0; bin < size; ++bin) {
        allow_interrupt_after(1, k * size + bin);
        const index_t y = bin / bins.columns, x = bin % bins.columns;
        WIDEND_KEEP_LOOP
        for (index_t c = 0; c < block.count; ++c) {
          spread.terms[c] = dy.get(bins.result(order[k], block.first + c, y, x));
        }
        bins.visit(order[k], block.group, y, x, spread);
      }
    }
  }
};

// Bins' edges round as in MXNet, which computes them in float32, while that can count the pixels.
template <class Body>
void with_coordinate_type(const Spec& data, const Body& body) {
  with_real(max(data.shape[2], data.shape[3]) > 1 << 20 ? DType::float64 : data.dtype, body);
}

inline Array batch_indices(const Array& rois) {
  return take(rois.detached(), full({}, 0, DType::int64, rois.context()), 1);
}

inline void require_regions(const Spec& data, const Spec& rois, index_t roi_width) {
  require_dtype(Types::floats, data.dtype, "data");
  require_rank(data, "data", 4, 4);
  require_rank(rois, "rois", 2, 2);
  require_shape(rois, "rois", {rois.shape[0], roi_width});
}

inline void require_bin_points(index_t count, std::string_view name) {
  if (count > kMostBinPoints) {
    fail(ErrorKind::value, "`", name, "` must be at most ", kMostBinPoints, ", not ", count);
  }
}

inline void check_batch_indices(const Array& data, const Array& rois) {
  check_range(batch_indices(rois), -INT64_MAX, data.shape()[0] - 1, "rois[:, 0]");
}

template <class Bins>
void average_bins(const Array& out, const Array& data, const Bins& bins) {
  if (out.size() == 0) return;
  if (data.size() == 0) return device_of(out).zero(out);
  for_each_position(device_of(out), {out.shape()[0], bins.blocks.count(), bins.rows, bins.columns},
                    16 * ChannelBlock::kLongest,
                    AverageBin<Bins>{bins, Pixels::of(data), Writer(out)});
}

// The gradient of that for the images, which have `shape`.
template <class Bins>
Array spread_bins(const Array& dy, const Shape& shape, const Array& rois, Bins bins) {
  if (dy.size() == 0 || shape.size() == 0) return {};
  Device& device = device_of(dy);
  bins.blocks = bins.blocks.for_gradient(device);
  const Shape line{1, rois.shape()[0], 1};
  const Array samples = new_indices(line, dy.context()), order = new_indices(line, dy.context());
  device.sort(samples, order, astype(batch_indices(rois), DType::int64).reshaped(line), false);
  const Array dx = empty_like(dy, shape);
  in_batches(shape[0], shape.slice(1).size(), [&](index_t first, index_t last) {
    const Array part = dx.rows(first, last);
    const Array sums = eager_zeros(part.shape(), DType::float64, dy.context());
    for_each_scalar(
        device, (last - first) * bins.blocks.count(),
        SpreadBins<Bins>{bins, Reader(dy), samples.data<index_t>(), order.data<index_t>(), line[1],
                         first, sums.writable<double>()},
        64 + 256 * (dy.size() / shape[0] / bins.blocks.count()));
    device.convert(part, sums);
  });
  return dx;
}

}  // namespace widend

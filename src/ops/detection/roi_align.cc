// Averages of interpolated points in the bins of upright and of rotated regions.
#include <numbers>

#include "ops/detection/region_bins.h"

namespace widend {
namespace {

// The evenly spaced points of one bin, along one axis.
template <class Real>
struct BinPoints {
  Real start, size;
  index_t count;

  // Of bin `number` of `bins`. Unless `asked` is positive, points are at most a pixel apart.
  WIDEND_INLINE static BinPoints of(Real origin, Real length, index_t number, index_t bins,
                                    index_t asked) {
    const Real size = length / Real(bins);
    const index_t count = asked > 0 ? asked : cast<index_t>(std::ceil(size));
    return {origin + Real(number) * size, size, min(max(count, 0), INT64_MAX / 4)};
  }
  WIDEND_INLINE Real operator[](index_t k) const {
    return start + (Real(k) + Real(0.5)) * size / Real(count);
  }
  // Those that may lie in [low, high], so that a region costs no more than the image.
  WIDEND_INLINE Range near(double low, double high) const {
    if (count <= 16 || !(size > 0)) return {0, count};
    const double step = size / static_cast<double>(count);
    const auto number = [&](double at) { return min(max(cast<index_t>(at), 0), count); };
    const index_t first = number((low - start) / step - 1);
    return {first, min(number((high - start) / step + 2), first + number((high - low) / step + 4))};
  }
};

// Points up to a pixel outside the image read its edge, and those beyond read 0.
WIDEND_INLINE bool reaches_image(double at, index_t extent) {
  return at >= -1 && at <= static_cast<double>(extent);
}

template <class Real>
WIDEND_INLINE double share_of_point(const BinPoints<Real>& ys, const BinPoints<Real>& xs) {
  return 1 / (static_cast<double>(ys.count) * static_cast<double>(xs.count));
}

template <class Real>
struct AlignedBins : RegionGrid {
  index_t points;
  bool aligned;

  WIDEND_INLINE BinPoints<Real> along(index_t region, index_t corner, index_t number,
                                      index_t bins) const {
    const Real shift = aligned ? Real(0.5) : 0;
    const Real from = entry<Real>(region, corner) * Real(scale) - shift;
    const Real length = entry<Real>(region, corner + 2) * Real(scale) - shift - from;
    return BinPoints<Real>::of(from, !aligned && length < 1 ? 1 : length, number, bins, points);
  }
  template <class Visitor>
  WIDEND_INLINE void visit(index_t region, index_t, index_t y, index_t x, Visitor& visitor) const {
    const BinPoints<Real> ys = along(region, 2, y, rows), xs = along(region, 1, x, columns);
    const Range down = ys.near(-1, static_cast<double>(height));
    const Range across = xs.near(-1, static_cast<double>(width));
    const index_t offset = depth > 1 ? (y * columns + x) * height * width : 0;
    const double share = share_of_point(ys, xs);
    for (index_t i = down.first; i < down.last; ++i) {
      allow_interrupt_after(across.last - across.first, i);
      if (!reaches_image(ys[i], height)) continue;
      const auto row = Neighbours::clamped(ys[i], height);
      for (index_t j = across.first; j < across.last; ++j) {
        if (!reaches_image(xs[j], width)) continue;
        visitor.point(offset, row, Neighbours::clamped(xs[j], width), share);
      }
    }
  }
};

template <class Real>
struct RotatedBins : RegionGrid {
  index_t points;

  // Measured from the region's center, along its own axes.
  WIDEND_INLINE BinPoints<Real> along(index_t region, index_t k, index_t number,
                                      index_t bins) const {
    const Real given = entry<Real>(region, k) * Real(scale), length = given < 1 ? 1 : given;
    return BinPoints<Real>::of(-length / 2, length, number, bins, points);
  }
  template <class Visitor>
  WIDEND_INLINE void visit(index_t region, index_t, index_t y, index_t x, Visitor& visitor) const {
    const BinPoints<Real> ys = along(region, 4, y, rows), xs = along(region, 3, x, columns);
    const Real center_x = entry<Real>(region, 1) * Real(scale);
    const Real center_y = entry<Real>(region, 2) * Real(scale);
    const auto angle = Real(entry<double>(region, 5) * (std::numbers::pi / 180));
    const Real cos = std::cos(angle), sin = std::sin(angle);

    // The image lies within `reach` of its first pixel, which is at (u, v) on the region's axes.
    const double reach = static_cast<double>(height + width + 2);
    const double u = center_y * sin - center_x * cos, v = -center_x * sin - center_y * cos;
    const Range down = ys.near(v - reach, v + reach), across = xs.near(u - reach, u + reach);
    const double share = share_of_point(ys, xs);
    for (index_t i = down.first; i < down.last; ++i) {
      allow_interrupt_after(across.last - across.first, i);
      for (index_t j = across.first; j < across.last; ++j) {
        const Real at_x = xs[j] * cos + ys[i] * sin + center_x;
        const Real at_y = ys[i] * cos - xs[j] * sin + center_y;
        if (!reaches_image(at_y, height) || !reaches_image(at_x, width)) continue;
        visitor.point(0, Neighbours::clamped(at_y, height), Neighbours::clamped(at_x, width),
                      share);
      }
    }
  }
};

// `Op` has bins<Real>(grid).
template <class Op>
struct Aligning {
  Shape pooled_size;
  double spatial_scale = 1;
  index_t points = -1;

  static void declare_arguments(Schema<Op>& op, const char* rois_doc, const char* points_name) {
    op.input("data", "The input images, of shape (batch, channels, height, width).");
    op.input("rois", rois_doc).kept();
    op.param("pooled_size", &Op::pooled_size, "The output's height and width, in bins.").required();
    op.param("spatial_scale", &Op::spatial_scale,
             "The factor that converts the regions' coordinates into pixels of `data`.")
        .required();
    op.param(points_name, &Op::points,
             "The points along each axis of a bin, up to 1024. Unless it is positive, they are as "
             "many as the bin has pixels, rounded up.");
  }
  Spec pooled(const Spec& data, const Spec& rois, index_t roi_width) const {
    require_regions(data, rois, roi_width);
    if (pooled_size.rank() != 2 || pooled_size[0] < 1 || pooled_size[1] < 1) {
      fail(ErrorKind::value, "`pooled_size` must be two positive numbers, not ", pooled_size);
    }
    return {Shape{rois.shape[0], data.shape[1]} + pooled_size, data.dtype};
  }
  void check_values(const Array& data, const Array& rois) const { check_batch_indices(data, rois); }

  template <class Real>
  auto bins_for(const Shape& data, const Array& rois, const Shape& result) const {
    return static_cast<const Op&>(*this).template bins<Real>(
        RegionGrid::of(data, rois, result, spatial_scale));
  }
  void forward(Device&, const Array& out, const Array& data, const Array& rois) const {
    with_coordinate_type(data.spec(), [&]<class Real>() {
      average_bins(out, data, bins_for<Real>(data.shape(), rois, out.shape()));
    });
  }
  Gradients gradient(const Backward& b) const {
    if (!b.wants(0)) return {};
    const Shape& shape = b.spec(0).shape;
    const Array rois = b.input(1);
    Array dx;
    with_coordinate_type(b.spec(0), [&]<class Real>() {
      dx = spread_bins(b.dy, shape, rois, bins_for<Real>(shape, rois, b.dy.shape()));
    });
    return {dx, Array()};
  }
};

struct RoiAlign : Aligning<RoiAlign> {
  bool position_sensitive = false, aligned = false;

  static void declare(Schema<RoiAlign>& op) {
    op.name("contrib.ROIAlign")
        .doc(
            "Pools each region of interest into a fixed grid of bins, by averaging points that are "
            "interpolated bilinearly. The gradient for `rois` is zero.");
    declare_arguments(op,
                      "The regions, each a row of (batch index, left, top, right, bottom). A "
                      "negative batch index marks padding, and gives zeros.",
                      "sample_ratio");
    op.param("position_sensitive", &RoiAlign::position_sensitive,
             "Whether each bin reads a channel of its own, so that the result has fewer channels.");
    op.param("aligned", &RoiAlign::aligned,
             "Whether pixels' centers are at half coordinates, and regions may be under a pixel.");
  }
  Spec infer(const Spec& data, const Spec& rois) const {
    require_bin_points(points, "sample_ratio");
    Spec result = pooled(data, rois, 5);
    if (!position_sensitive) return result;
    if (data.shape[1] % pooled_size.size() != 0) {
      fail(ErrorKind::value, "with `position_sensitive`, the ", pooled_size.size(),
           " bins must divide the ", data.shape[1], " channels of `data`");
    }
    result.shape[1] /= pooled_size.size();
    return result;
  }
  template <class Real>
  AlignedBins<Real> bins(const RegionGrid& grid) const {
    return {grid, points, aligned};
  }
};

struct RotatedRoiAlign : Aligning<RotatedRoiAlign> {
  static void declare(Schema<RotatedRoiAlign>& op) {
    op.name("contrib.RROIAlign").doc("`ROIAlign` of rotated regions.");
    declare_arguments(op,
                      "The regions, each a row of (batch index, center's x, center's y, width, "
                      "height, degrees counterclockwise). A negative batch index gives zeros.",
                      "sampling_ratio");
  }
  Spec infer(const Spec& data, const Spec& rois) const {
    require_bin_points(points, "sampling_ratio");
    return pooled(data, rois, 6);
  }
  template <class Real>
  RotatedBins<Real> bins(const RegionGrid& grid) const {
    return {grid, points};
  }
};

}  // namespace

WIDEND_REGISTER(RoiAlign, RotatedRoiAlign);

}  // namespace widend

// R-FCN's pooling, in which each part of a region reads channels of its own.
#include "ops/detection/region_bins.h"

namespace widend {
namespace {

template <class Real>
struct SensitiveGrid : RegionGrid {
  index_t group_size;

  struct Span {
    Real start, length;
  };
  // The corners are rounded to pixels of the original image, and both belong to the region.
  WIDEND_INLINE Span span(index_t region, index_t corner, Real shift) const {
    const Real start = std::round(entry<Real>(region, corner)) * Real(scale) - shift;
    const Real end = (std::round(entry<Real>(region, corner + 2)) + 1) * Real(scale) - shift;
    return {start, end - start < Real(0.1) ? Real(0.1) : end - start};
  }
  WIDEND_INLINE index_t plane_offset(index_t y, index_t x) const {
    return (y * group_size / rows * group_size + x * group_size / columns) * height * width;
  }
};

template <class Real>
struct WholePixelBins : SensitiveGrid<Real> {
  WIDEND_INLINE Range pixels(index_t region, index_t corner, index_t number, index_t extent) const {
    const auto span = this->span(region, corner, 0);
    const Real size = span.length / Real(this->rows);
    const auto inside = [&](Real edge) { return min(max(cast<index_t>(edge), 0), extent); };
    return {inside(std::floor(Real(number) * size + span.start)),
            inside(std::ceil(Real(number + 1) * size + span.start))};
  }
  template <class Visitor>
  WIDEND_INLINE void visit(index_t region, index_t, index_t y, index_t x, Visitor& visitor) const {
    const Range ys = pixels(region, 2, y, this->height), xs = pixels(region, 1, x, this->width);
    const double share = 1 / static_cast<double>((ys.last - ys.first) * (xs.last - xs.first));
    const index_t offset = this->plane_offset(y, x);
    for (index_t i = ys.first; i < ys.last; ++i) {
      allow_interrupt_after(xs.last - xs.first, i);
      for (index_t j = xs.first; j < xs.last; ++j)
        visitor.pixel(offset + i * this->width + j, share);
    }
  }
};

template <class Real>
struct MovedBins : SensitiveGrid<Real> {
  Reader moves;  // It may be none.
  index_t parts, points;
  double move_scale;

  struct Points {
    Real start, step;
    index_t extent;

    WIDEND_INLINE Real operator[](index_t k) const { return start + Real(k) * step; }
    WIDEND_INLINE bool counts(index_t k) const {
      return (*this)[k] >= -0.5 && (*this)[k] <= static_cast<double>(extent) - 0.5;
    }
    // As in MXNet, a point that is just on a pixel has no derivative along that axis.
    WIDEND_INLINE Neighbours neighbours(index_t k) const {
      Neighbours around = Neighbours::clamped((*this)[k], extent);
      if (around.high_weight == 0) around.high = around.low;
      return around;
    }
  };

  // MXNet's rounding decides here too: a bin on the border of two parts may fall to the first.
  WIDEND_INLINE index_t part(index_t number) const {
    return min(cast<index_t>(Real(number) / Real(this->rows) * Real(parts)), parts - 1);
  }
  // Axis 0 is x, and 1 is y.
  WIDEND_INLINE index_t move_index(index_t region, index_t group, index_t axis, index_t y,
                                   index_t x) const {
    return (((region * this->blocks.groups + group) * 2 + axis) * parts + y) * parts + x;
  }
  WIDEND_INLINE Points along(index_t region, index_t group, index_t axis, index_t y,
                             index_t x) const {
    const auto span = this->span(region, 1 + axis, Real(0.5));
    const Real size = span.length / Real(this->rows);
    const Real move = moves ? Real(moves.get(move_index(region, group, axis, part(y), part(x)))) *
                                  Real(move_scale)
                            : 0;
    return {Real(axis ? y : x) * size + span.start + move * span.length, size / Real(points),
            axis ? this->height : this->width};
  }
  template <class Visitor>
  WIDEND_INLINE void visit(index_t region, index_t group, index_t y, index_t x,
                           Visitor& visitor) const {
    const Points ys = along(region, group, 1, y, x), xs = along(region, group, 0, y, x);
    index_t down = 0, across = 0;
    WIDEND_KEEP_LOOP
    for (index_t k = 0; k < points; ++k) {
      down += ys.counts(k);
      across += xs.counts(k);
    }
    const double share = 1 / static_cast<double>(down * across);
    const index_t offset = this->plane_offset(y, x);
    for (index_t i = 0; i < points; ++i) {
      allow_interrupt_after(points, i);
      for (index_t j = 0; j < points && ys.counts(i); ++j) {
        if (xs.counts(j)) visitor.point(offset, ys.neighbours(i), xs.neighbours(j), share);
      }
    }
  }
};

// Runs on (regions, groups, parts, parts).
template <class Real>
struct DifferentiateMove {
  MovedBins<Real> bins;
  Reader image, dy;
  Writer out;

  WIDEND_INLINE void add_bin(const Position& at, index_t sample, index_t y, index_t x,
                             DifferentiatePoints& sum) const {
    for (index_t number = 0; number < bins.blocks.in_group(); ++number) {
      const ChannelBlock block = bins.blocks.at(at.c, number);
      sum.planes = bins.planes(sample, block);
      WIDEND_KEEP_LOOP
      for (index_t c = 0; c < block.count; ++c) {
        sum.terms[c] = dy.get(bins.result(at.n, block.first + c, y, x));
      }
      bins.visit(at.n, at.c, y, x, sum);
    }
  }
  WIDEND_INLINE void operator()(const Position& at) const {
    const index_t sample = bins.rois.id(at.n * bins.roi_width);
    DifferentiatePoints sum{image};
    for (index_t y = 0; y < bins.rows && sample >= 0; ++y) {
      for (index_t x = 0; x < bins.columns && bins.part(y) == at.y; ++x) {
        if (bins.part(x) == at.x) add_bin(at, sample, y, x, sum);
      }
    }
    for (index_t axis = 0; axis < 2; ++axis) {
      const double factor = bins.move_scale * bins.span(at.n, 1 + axis, Real(0.5)).length;
      out.set(bins.move_index(at.n, at.c, axis, at.y, at.x), factor * (axis ? sum.by_y : sum.by_x));
    }
  }
};

struct SensitivePooling {
  double spatial_scale = 1;
  index_t output_dim = 1, pooled_size = 1, group_size = 0;

  template <class Op>
  static void declare_images(Schema<Op>& op, bool kept) {
    op.input("data", "The input images, as (batch, output_dim * group_size^2, height, width).")
        .kept(kept);
    op.input("rois",
             "The regions, each a row of (batch index, left, top, right, bottom). A negative batch "
             "index marks padding, and gives zeros.")
        .kept();
    op.param("spatial_scale", &Op::spatial_scale,
             "The factor that converts the regions' coordinates into pixels of `data`.")
        .required();
    op.param("output_dim", &Op::output_dim, "The number of output channels.").required();
  }
  template <class Op>
  static void declare_pooled_size(Schema<Op>& op) {
    op.param("pooled_size", &Op::pooled_size, "The output's height and width, in bins.").required();
  }
  index_t cells() const { return group_size == 0 ? pooled_size : group_size; }

  Spec pooled(const Spec& data, const Spec& rois) const {
    require_regions(data, rois, 5);
    require_at_least(1, output_dim, "output_dim");
    require_at_least(1, pooled_size, "pooled_size");
    require_at_least(0, group_size, "group_size");
    const index_t channels = Shape{output_dim, cells(), cells()}.size();
    require_shape(data, "data", Shape{data.shape[0], channels} + data.shape.slice(2));
    return {{rois.shape[0], output_dim, pooled_size, pooled_size}, data.dtype};
  }
  template <class Real>
  SensitiveGrid<Real> grid(const Shape& data, const Array& rois, index_t groups = 1) const {
    const Shape result{rois.shape()[0], output_dim, pooled_size, pooled_size};
    return {RegionGrid::of(data, rois, result, spatial_scale, groups), cells()};
  }
  void check_values(Arrays in) const { check_batch_indices(in[0], in[1]); }
};

struct PsRoiPooling : SensitivePooling {
  static void declare(Schema<PsRoiPooling>& op) {
    op.name("contrib.PSROIPooling")
        .doc(
            "Position-sensitive pooling: averages each bin of a region of interest, in the "
            "channels "
            "that belong to its position. An empty bin gives 0. The gradient for `rois` is zero.");
    declare_images(op, false);
    declare_pooled_size(op);
    op.param("group_size", &PsRoiPooling::group_size,
             "The positions with channels of their own, along each axis; 0 is `pooled_size`.");
  }
  Spec infer(const Spec& data, const Spec& rois) const { return pooled(data, rois); }

  void forward(Device&, const Array& out, const Array& data, const Array& rois) const {
    with_coordinate_type(data.spec(), [&]<class Real>() {
      average_bins(out, data, WholePixelBins<Real>{grid<Real>(data.shape(), rois)});
    });
  }
  Gradients gradient(const Backward& b) const {
    if (!b.wants(0)) return {};
    const Shape& shape = b.spec(0).shape;
    const Array rois = b.input(1);
    Array dx;
    with_coordinate_type(b.spec(0), [&]<class Real>() {
      dx = spread_bins(b.dy, shape, rois, WholePixelBins<Real>{grid<Real>(shape, rois)});
    });
    return {dx, Array()};
  }
};

struct DeformablePsRoiPooling : SensitivePooling {
  index_t part_size = 0, sample_per_part = 1;
  double trans_std = 0;
  bool no_trans = false;

  static void declare(Schema<DeformablePsRoiPooling>& op) {
    using Op = DeformablePsRoiPooling;
    op.name("contrib.DeformablePSROIPooling")
        .doc(
            "`PSROIPooling` whose bins move by learned offsets. A bin averages those of its "
            "interpolated points that are in the image. The gradient for `rois` is zero.");
    declare_images(op, true);
    op.input("trans",
             "The moves along x and y as fractions of the region, as (regions, 2 * classes, "
             "part_size, part_size). Each class has an equal share of the output channels.")
        .kept()
        .optional();
    op.param("group_size", &Op::group_size,
             "The positions with channels of their own, along each axis.")
        .required();
    declare_pooled_size(op);
    op.param("part_size", &Op::part_size,
             "The parts that move on their own, along each axis; 0 is `pooled_size`.");
    op.param("sample_per_part", &Op::sample_per_part,
             "The points along each axis of a bin, up to 1024.");
    op.param("trans_std", &Op::trans_std, "The factor on `trans`.");
    op.param("no_trans", &Op::no_trans, "If true, no bin moves and `trans` is not needed.");
  }
  index_t parts() const { return part_size == 0 ? pooled_size : part_size; }

  bool takes(index_t) const { return !no_trans; }
  Spec infer(Specs in) const {
    const Spec result = pooled(in[0], in[1]);
    require_at_least(0, part_size, "part_size");
    require_at_least(1, sample_per_part, "sample_per_part");
    require_bin_points(sample_per_part, "sample_per_part");
    if (no_trans) return result;
    if (in.size() < 3) fail(ErrorKind::type, "`trans` must be given with no_trans=False");
    const Spec& trans = in[2];
    require_same_dtype(in[0], "data", trans, "trans");
    require_rank(trans, "trans", 4, 4);
    const index_t classes = max(trans.shape[1] / 2, 1);
    require_shape(trans, "trans", {result.shape[0], 2 * classes, parts(), parts()});
    if (output_dim % classes != 0) {
      fail(ErrorKind::value, "`trans` has ", classes, " classes, which must divide `output_dim`, ",
           output_dim);
    }
    return result;
  }
  template <class Real>
  MovedBins<Real> bins(const Shape& data, const Array& rois, const Array& trans) const {
    return {grid<Real>(data, rois, trans ? trans.shape()[1] / 2 : 1),
            trans ? Reader(trans) : Reader(), parts(), sample_per_part, trans_std};
  }
  void forward(Device&, const Array& out, Arrays in) const {
    with_coordinate_type(in[0].spec(), [&]<class Real>() {
      average_bins(out, in[0], bins<Real>(in[0].shape(), in[1], no_trans ? Array() : in[2]));
    });
  }
  Gradients gradient(const Backward& b) const {
    const Array data = b.input(0), rois = b.input(1), trans = no_trans ? Array() : b.input(2);
    Gradients result(b.inputs());
    with_coordinate_type(data.spec(), [&]<class Real>() {
      const MovedBins<Real> moved = bins<Real>(data.shape(), rois, trans);
      if (b.wants(0)) result[0] = spread_bins(b.dy, data.shape(), rois, moved);
      if (!trans || !b.wants(2) || data.size() == 0) return;
      const Array dtrans = empty_like(trans, trans.shape());
      for_each_position(device_of(data), {rois.shape()[0], moved.blocks.groups, parts(), parts()},
                        64 * moved.blocks.group_size,
                        DifferentiateMove<Real>{moved, Reader(data), Reader(b.dy), Writer(dtrans)});
      result[2] = dtrans;
    });
    return result;
  }
};

}  // namespace

WIDEND_REGISTER(PsRoiPooling, DeformablePsRoiPooling);

}  // namespace widend

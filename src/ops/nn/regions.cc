// Max pooling of regions of interest.
#include <cmath>
#include <cstring>

#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/ops.h"
#include "ops/common/partial_gradient.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

// Lists the pixels of each region's rows of bins, and then of its columns.
struct ListBins {
  Reader regions;
  Range* ranges;
  index_t height, width, rows, columns;
  double scale;
  bool doubles;

  // Bin edges round as in MXNet, which computes them in float32, while that can count the pixels.
  template <class Real>
  WIDEND_INLINE Range bin(double from, double to, index_t number, index_t bins,
                          index_t extent) const {
    const auto pixel = [&](double x) {
      return min(max(cast<index_t>(std::round(Real(x) * Real(scale))), INT64_MIN / 4),
                 INT64_MAX / 4);
    };
    const index_t start = pixel(from);
    const Real size = Real(max(pixel(to) - start + 1, 1)) / Real(bins);
    const auto inside = [&](Real edge) { return min(max(start + cast<index_t>(edge), 0), extent); };
    return {inside(std::floor(Real(number) * size)), inside(std::ceil(Real(number + 1) * size))};
  }
  WIDEND_INLINE Range range(index_t corner, index_t number, index_t bins, index_t extent) const {
    const double from = regions.get(corner), to = regions.get(corner + 2);
    return doubles ? bin<double>(from, to, number, bins, extent)
                   : bin<float>(from, to, number, bins, extent);
  }
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t region = i / (rows + columns), number = i % (rows + columns);
    ranges[i] = number < rows ? range(5 * region + 2, number, rows, height)
                              : range(5 * region + 1, number - rows, columns, width);
  }
};

template <class T>
struct PoolBin {
  ListBins bins;
  const T* image;
  T* out;
  index_t* winners;  // If not null, it gets each maximum's position.
  index_t samples, channels;

  WIDEND_INLINE void operator()(const Position& at) const {
    using Real = Compute<T>;
    const index_t sample = bins.regions.id(5 * at.n);
    const Range* own = bins.ranges + at.n * (bins.rows + bins.columns);
    const Range ys = own[at.y], xs = own[bins.rows + at.x];
    if (sample < 0 || sample >= samples || ys.first >= ys.last || xs.first >= xs.last) {
      if (winners) winners[at.flat] = kNoRow;
      out[at.flat] = cast<T>(0.f);
      return;
    }
    const index_t first = (sample * channels + at.c) * bins.height * bins.width;
    index_t winner = first + ys.first * bins.width + xs.first;
    auto best = cast<Real>(image[winner]);
    for (index_t y = ys.first; y < ys.last; ++y) {
      allow_interrupt_after(xs.last - xs.first, y - ys.first);
      for (index_t i = first + y * bins.width + xs.first, end = i + xs.last - xs.first; i < end;
           ++i) {
        const auto value = cast<Real>(image[i]);
        if (value != value && best == best) {
          best = value;
          winner = i;
        }
        winner += (i - winner) & -index_t{value > best};  // A branch could not be predicted.
        best = value > best ? value : best;
      }
    }
    if (winners) winners[at.flat] = winner;
    out[at.flat] = image[winner];
  }
};

// The CPU's gradient, where the images are not much larger than the result. A plane's terms meet
// in float64 sums that stay in the cache, in the order of the regions, so nothing is sorted.
template <class T>
void add_to_winners(const Array& dx, const Array& dy, const Array& winners, const Array& rois) {
  const index_t channels = dx.shape()[1], pixels = dx.shape().slice(2).size();
  const index_t bins = dy.shape().slice(2).size();
  std::vector<std::vector<index_t>> regions_of(dx.shape()[0]);
  for (index_t region = 0; region < dy.shape()[0]; ++region) {
    const index_t sample = Reader(rois).id(5 * region);
    if (sample >= 0 && sample < dx.shape()[0]) regions_of[sample].push_back(region);
  }
  T* const out = dx.writable<T>();
  const T* const terms = dy.data<T>();
  const index_t* const targets = winners.data<index_t>();
  parallel_for(dx.size() / pixels, 8 + grain_for(4 * pixels), [&](index_t plane, index_t last) {
    std::vector<double> sums(pixels);
    for (; plane < last; ++plane) {
      const auto for_each_term = [&](const auto& visit) {
        for (const index_t region : regions_of[plane / channels]) {
          const index_t first = (region * channels + plane % channels) * bins;
          for (index_t i = first; i < first + bins; ++i) {
            const index_t pixel = targets[i] - plane * pixels;
            if (pixel >= 0 && pixel < pixels) visit(i, pixel);
          }
        }
      };
      T* const own = out + plane * pixels;
      std::memset(own, 0, pixels * sizeof(T));
      for_each_term([&](index_t, index_t pixel) { sums[pixel] = 0; });
      for_each_term([&](index_t i, index_t pixel) {
        own[pixel] = cast<T>(sums[pixel] += cast<double>(terms[i]));
      });
    }
  });
}

struct Binning {
  Shape pooled_size;
  double spatial_scale = 1;

  Spec infer(const Spec& data, const Spec& rois) const {
    return {Shape{rois.shape[0], data.shape[1]} + pooled_size, data.dtype};
  }
};

struct PoolRegions : Binning {
  Array winners;  // The forward pass fills them, if there may be a backward one.

  static void declare(Schema<PoolRegions>& op) {
    op.name("_ROIPooling").input("data", "").kept().input("rois", "").kept();
  }
  void forward(Device&, const Array& out, const Array& data, const Array& rois) const {
    if (out.size() == 0) return;
    const Shape& shape = data.shape();
    const Array ranges = Array::uninitialized({rois.shape()[0], pooled_size[0] + pooled_size[1], 2},
                                              DType::int64, data.context());
    const bool doubles = data.dtype() == DType::float64 || max(shape[2], shape[3]) > 1 << 20;
    const ListBins bins{Reader(rois),   ranges.writable<Range>(), shape[2],      shape[3],
                        pooled_size[0], pooled_size[1],           spatial_scale, doubles};
    for_each_scalar(device_of(out), ranges.size() / 2, bins);
    with_type_among<Types::floats>(data.dtype(), [&]<class T>() {
      const PoolBin<T> job{bins,
                           data.data<T>(),
                           out.writable<T>(),
                           winners ? winners.writable<index_t>() : nullptr,
                           shape[0],
                           shape[1]};
      for_each_position(device_of(out), out.shape(),
                        16 + shape.slice(2).size() / pooled_size.size(), job);
    });
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    if (shape.size() == 0 || b.dy.size() == 0) return {};
    if (device_of(b.dy).type == DeviceType::cpu && shape.slice(2).size() <= 1 << 20 &&
        shape.size() / 64 <= b.dy.size()) {
      const Array dx = empty_like(b.dy, shape);
      with_type_among<Types::floats>(
          dx.dtype(), [&]<class T>() { add_to_winners<T>(dx, b.dy, winners, b.input(1)); });
      return {dx};
    }
    // An empty bin's offset clips to 0, where it adds a zero.
    const Array terms = call("where", {winners - kNoRow, b.dy, zeros_like(b.dy, b.dy.shape())});
    const Shape flat{shape.size(), 1};
    return {view_gradient(shape, 0, flat,
                          lookup_gradient(flat, 0, {winners, {.extent = flat[0]}}, terms))};
  }
};

struct RoiPooling : Binning {
  static void declare(Schema<RoiPooling>& op) {
    op.name("ROIPooling")
        .composite()
        .doc("Max-pools each region of interest into a fixed grid of bins. An empty bin gives 0.");
    op.input("data", "The input images, of shape (batch, channels, height, width).");
    op.input("rois",
             "The regions, each a row of (batch index, left, top, right, bottom). A negative batch "
             "index marks padding, and gives zeros.");
    op.param("pooled_size", &RoiPooling::pooled_size, "The output's height and width, in bins.")
        .required();
    op.param("spatial_scale", &RoiPooling::spatial_scale,
             "The factor that converts the regions' coordinates into pixels of `data`.")
        .required();
  }
  Spec infer(const Spec& data, const Spec& rois) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 4, 4);
    require_rank(rois, "rois", 2, 2);
    require_shape(rois, "rois", {rois.shape[0], 5});
    if (pooled_size.rank() != 2 || pooled_size[0] < 1 || pooled_size[1] < 1) {
      fail(ErrorKind::value, "`pooled_size` must be two positive numbers, not ", pooled_size);
    }
    return Binning::infer(data, rois);
  }
  void check_values(const Array& data, const Array& rois) const {
    const Array samples = take(rois.detached(), full({}, 0, DType::int64, rois.context()), 1);
    check_range(samples, -INT64_MAX, data.shape()[0] - 1, "rois[:, 0]");
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const Array winners =
        is_recording() ? Array::uninitialized(Binning::infer(in[0].spec(), in[1].spec()).shape,
                                              DType::int64, in[0].context())
                       : Array();
    return call(PoolRegions{*this, winners}, in, out);
  }
};

}  // namespace

WIDEND_REGISTER(RoiPooling);

}  // namespace widend

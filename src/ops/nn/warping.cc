// Sampling an image at computed points. A grid has x and then y, each from -1 to 1 across the
// image.
#include <cmath>

#include "device/transfer.h"
#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/common/row_sums.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

// A Reader of float32 alone, for the loops in which its choice of dtype would take much of the
// time.
class FloatReader {
 public:
  explicit FloatReader(const Array& array) : data_(array.data<float>()) {}

  WIDEND_INLINE double get(index_t i) const { return data_[i]; }

 private:
  const float* data_;
};

// Calls `body.operator()<In>()` with the fastest of the two that reads a dtype.
template <class Body>
void with_reader(DType dtype, const Body& body) {
  dtype == DType::float32 ? body.template operator()<FloatReader>()
                          : body.template operator()<Reader>();
}

// The four pixels around a point. Corner k is k % 2 to the right and k / 2 down.
struct Corners {
  index_t left, top, height, width;
  double right, below;  // The weights of the second column and row.

  WIDEND_INLINE index_t pixel(int k) const {
    const index_t x = left + k % 2, y = top + k / 2;
    return x >= 0 && x < width && y >= 0 && y < height ? y * width + x : kNoRow;
  }
  WIDEND_INLINE double across(int k) const { return k % 2 ? right : 1 - right; }
  WIDEND_INLINE double down(int k) const { return k / 2 ? below : 1 - below; }
};

// Jobs count the grid's points through all the samples.
struct Sampler {
  Reader image, grid;
  index_t channels, height, width, points;

  WIDEND_INLINE double half(index_t extent) const { return static_cast<double>(extent - 1) / 2; }
  WIDEND_INLINE Corners corners(index_t n, index_t point) const {
    const double x = (grid.get(2 * n * points + point) + 1) * half(width);
    const double y = (grid.get((2 * n + 1) * points + point) + 1) * half(height);
    const double left = std::floor(x), top = std::floor(y);
    return {min(cast<index_t>(left), width),
            min(cast<index_t>(top), height),
            height,
            width,
            x - left,
            y - top};
  }
  WIDEND_INLINE index_t plane(index_t n, index_t channel) const {
    return (n * channels + channel) * height * width;
  }
};

struct SamplePoint : Sampler {
  Writer out;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t n = quotient(i, points), point = i - n * points;
    const Corners around = corners(n, point);
    index_t pixels[4];
    double weights[4];
    int count = 0;
    for (int k = 0; k < 4; ++k) {
      pixels[count] = around.pixel(k);
      weights[count] = around.across(k) * around.down(k);
      count += pixels[count] != kNoRow;
    }
    for (index_t c = 0; c < channels; ++c) {
      double sum = 0;
      for (int k = 0; k < count; ++k) sum += weights[k] * image.get(plane(n, c) + pixels[k]);
      out.set((n * channels + c) * points + point, sum);
    }
  }
};

template <class In>
struct GridBackward : Sampler {
  In data, dy;
  Writer dgrid;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t n = i / points, point = i % points;
    const Corners around = corners(n, point);
    const index_t pixels[] = {around.pixel(0), around.pixel(1), around.pixel(2), around.pixel(3)};
    double sums[4] = {}, by_x = 0, by_y = 0;
    // A corner outside the image reads the first pixel, and its sum is not used.
    for (index_t c = 0; c < channels && height * width > 0; ++c) {
      const double term = dy.get((n * channels + c) * points + point);
      WIDEND_UNROLL
      for (int k = 0; k < 4; ++k) sums[k] += term * data.get(plane(n, c) + max(pixels[k], 0));
    }
    for (int k = 0; k < 4; ++k) {
      if (pixels[k] == kNoRow) continue;
      by_x += (k % 2 ? sums[k] : -sums[k]) * around.down(k);
      by_y += (k / 2 ? sums[k] : -sums[k]) * around.across(k);
    }
    dgrid.set(2 * n * points + point, by_x * half(width));
    dgrid.set((2 * n + 1) * points + point, by_y * half(height));
  }
};

// Lists each corner's pixel, counted from sample `origin`, and a row of what its channels get.
struct ListCorners : Sampler {
  Reader dy;
  index_t first, origin, *pixels;
  double* terms;

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t n = (first + i) / points, point = (first + i) % points;
    const Corners around = corners(n, point);
    for (int k = 0; k < 4; ++k) {
      const index_t pixel = around.pixel(k);
      pixels[4 * i + k] = (n - origin) * height * width + max(pixel, 0);
      const double weight = around.across(k) * around.down(k);
      for (index_t c = 0; c < channels; ++c) {
        terms[(4 * i + k) * channels + c] =
            pixel == kNoRow ? 0 : weight * dy.get((n * channels + c) * points + point);
      }
    }
  }
};

// A CPU needs no such list. An item is a few channels of one sample, which no other item adds to.
template <class In>
struct AddToCorners : Sampler {
  static constexpr index_t kChannels = 32;

  In dy;
  index_t origin;
  double* sums;  // As (samples from `origin`, pixels, channels).

  WIDEND_INLINE void operator()(index_t i) const {
    const index_t blocks = ceil_div(channels, kChannels), n = origin + i / blocks;
    const index_t first = i % blocks * kChannels, count = min(kChannels, channels - first);
    for (index_t point = 0; point < points; ++point) {
      allow_interrupt_after(1, point);
      const Corners around = corners(n, point);
      double terms[kChannels];
      for (index_t c = 0; c < count; ++c)
        terms[c] = dy.get((n * channels + first + c) * points + point);
      for (int k = 0; k < 4; ++k) {
        if (around.pixel(k) == kNoRow) continue;
        double* own = sums + ((n - origin) * height * width + around.pixel(k)) * channels + first;
        const double weight = around.across(k) * around.down(k);
        WIDEND_INDEPENDENT_ITERATIONS
        for (index_t c = 0; c < count; ++c) own[c] += weight * terms[c];
      }
    }
  }
};

struct BilinearSampler {
  std::optional<bool> cudnn_off;

  static void declare(Schema<BilinearSampler>& op) {
    op.name("BilinearSampler")
        .doc("Interpolates images at the points of a grid. Pixels outside them are 0.");
    op.input("data", "The input images, of shape (batch, channels, height, width).").kept();
    op.input("grid",
             "The points, as (samples, 2, height, width): x and then y, each from -1 at the first "
             "pixel to 1 at the last.")
        .kept();
    op.param("cudnn_off", &BilinearSampler::cudnn_off,
             "Ignored; accepted for compatibility with MXNet.");
  }
  Spec infer(const Spec& data, const Spec& grid) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_dtype(Types::floats, grid.dtype, "grid");
    require_rank(data, "data", 4, 4);
    require_rank(grid, "grid", 4, 4);
    require_shape(grid, "grid", Shape{data.shape[0], 2} + grid.shape.slice(2));
    return {data.shape.slice(0, 2) + grid.shape.slice(2), data.dtype};
  }
  static Sampler sampler(const Array& data, const Array& grid) {
    return {Reader(data),    Reader(grid),    data.shape()[1],
            data.shape()[2], data.shape()[3], grid.shape().slice(2).size()};
  }
  void forward(Device& device, const Array& out, const Array& data, const Array& grid) const {
    for_each_scalar(device, grid.size() / 2, SamplePoint{sampler(data, grid), Writer(out)},
                    64 * (data.shape()[1] + 1));
  }

  static void add_to_corners(const Array& sums, const Sampler& s, const Array& dy, index_t origin) {
    Device& device = device_of(dy);
    const index_t samples = sums.shape()[0], rows = samples * sums.shape()[1];
    if (device.type == DeviceType::cpu) {
      return with_reader(dy.dtype(), [&]<class In>() {
        cpu::for_each(samples * ceil_div(s.channels, AddToCorners<In>::kChannels),
                      AddToCorners<In>{s, In(dy), origin, sums.writable<double>()}, 256 * s.points);
      });
    }
    in_batches(samples * s.points, 4 * s.channels + 16, [&](index_t first, index_t last) {
      const Array pixels = Array::uninitialized({4 * (last - first)}, DType::int64, dy.context());
      const Array terms = empty_like(sums, {1, pixels.size(), s.channels});
      const ListCorners list{s,
                             Reader(dy),
                             origin * s.points + first,
                             origin,
                             pixels.writable<index_t>(),
                             terms.writable<double>()};
      for_each_scalar(device, last - first, list, 64 * s.channels);
      add_rows(sums.reshaped({1, rows, s.channels}), {pixels, {.extent = rows}}, terms);
    });
  }
  // A few samples at a time are summed with their channels last, so that a corner is one row.
  static Array image_gradient(const Sampler& s, const Array& dy, const Shape& shape) {
    const Array dx = empty_like(dy, shape);
    const index_t size = s.height * s.width;
    in_batches(shape[0], 4 * size * s.channels, [&](index_t origin, index_t end) {
      const Array sums =
          eager_zeros({end - origin, size, s.channels}, DType::float64, dy.context());
      add_to_corners(sums, s, dy, origin);
      device_of(dy).convert(dx.rows(origin, end), move_axis(astype(sums, dx.dtype()), 2, 1));
    });
    return dx;
  }
  Gradients gradient(const Backward& b) const {
    const Array data = b.input(0), grid = b.input(1);
    const Sampler s = sampler(data, grid);
    const Array dgrid = b.wants(1) ? empty_like(grid, grid.shape()) : Array();
    if (dgrid) {
      with_reader(data.dtype(), [&]<class In>() {
        for_each_scalar(device_of(grid), grid.size() / 2,
                        GridBackward<In>{s, In(data), In(b.dy), Writer(dgrid)},
                        64 * (s.channels + 1));
      });
    }
    return {b.wants(0) ? image_gradient(s, b.dy, data.shape()) : Array(), dgrid};
  }
};

struct GridGenerator {
  enum class Transform { affine, warp } transform_type = Transform::affine;
  Shape target_shape{0, 0};

  static void declare(Schema<GridGenerator>& op) {
    op.name("GridGenerator")
        .composite()
        .doc(
            "Generates a sampling grid for `BilinearSampler`, from affine matrices or an optical "
            "flow.");
    op.input("data",
             "For 'affine', each sample's 2 x 3 matrix as a row of 6. For 'warp', each pixel's "
             "move in pixels, as (samples, 2, height, width).");
    op.param("transform_type", &GridGenerator::transform_type,
             "Whether `data` holds affine matrices, or a flow field to warp by.",
             {"affine", "warp"})
        .required();
    op.param("target_shape", &GridGenerator::target_shape,
             "For 'affine', the grid's height and width.");
  }
  static double pixel_size(index_t extent) { return 2 / static_cast<double>(max(extent - 1, 1)); }

  // The x and the y of each pixel, and then perhaps ones.
  static Array plain_grid(const Array& like, const Shape& extents, bool with_ones) {
    const auto steps = [&](index_t extent, const Shape& shape) {
      const Array values =
          astype(iota(extent, like.context()), DType::float64) * pixel_size(extent) - 1;
      return broadcast_to(astype(values, like.dtype()).reshaped(shape), Shape{1} + extents);
    };
    ArrayList planes{steps(extents[1], {1, 1, extents[1]}), steps(extents[0], {1, extents[0], 1})};
    if (with_ones) planes.push_back(call("ones_like", {planes[0]}));
    return concat(planes, 0);
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    const bool warps = transform_type == Transform::warp;
    require_rank(data, "data", warps ? 4 : 2, warps ? 4 : 2);
    const Shape& shape = data.shape;
    require_shape(data, "data", Shape{shape[0], warps ? 2 : 6} + shape.slice(2));
    if (warps) return data;
    if (target_shape.rank() != 2 || target_shape[0] < 1 || target_shape[1] < 1) {
      fail(ErrorKind::value, "`target_shape` must be two positive numbers, not ", target_shape);
    }
    return {Shape{shape[0], 2} + target_shape, data.dtype};
  }
  Array compute(Device&, const Array& data) const {
    const Shape& shape = data.shape();
    if (transform_type == Transform::warp) {
      const auto size = [&](index_t axis) {
        return number_like(data, pixel_size(shape[axis])).reshaped({1, 1, 1});
      };
      return data * concat(ArrayList{size(3), size(2)}, 0) +
             plain_grid(data, shape.slice(2), false);
    }
    return dot(reshape(data, {shape[0], 2, 3}), plain_grid(data, target_shape, true));
  }
};

struct SpatialTransformer : GridGenerator {
  enum class Sampling { bilinear } sampler_type = Sampling::bilinear;
  std::optional<bool> cudnn_off;

  static void declare(Schema<SpatialTransformer>& op) {
    op.name("SpatialTransformer")
        .composite()
        .doc("`BilinearSampler` on the affine grid of `GridGenerator`.");
    op.input("data", "The input images, of shape (batch, channels, height, width).")
        .input("loc", "Each sample's 2 x 3 affine matrix, as a row of 6.");
    op.param("target_shape", &SpatialTransformer::target_shape, "The result's height and width.");
    op.param("transform_type", &SpatialTransformer::transform_type,
             "The kind of transform; only 'affine' exists.", {"affine"})
        .required();
    op.param("sampler_type", &SpatialTransformer::sampler_type,
             "The kind of interpolation; only 'bilinear' exists.", {"bilinear"})
        .required();
    op.param("cudnn_off", &SpatialTransformer::cudnn_off,
             "Ignored; accepted for compatibility with MXNet.");
  }
  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    in[1].fill_shape(Shape{in[0].extent(0), 6});
  }
  Spec infer(Specs in) const {
    require_rank(in[0], "data", 4, 4);
    require_dtype(Types::floats, in[1].dtype, "loc");
    require_shape(in[1], "loc", {in[0].shape[0], 6});
    return BilinearSampler().infer(in[0], GridGenerator::infer(in[1]));
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const Array grid = call<GridGenerator>(*this, {astype(in[1], working_dtype(in[1].dtype()))});
    return call(BilinearSampler(), {in[0], grid}, out);
  }
};

}  // namespace

WIDEND_REGISTER(BilinearSampler, GridGenerator, SpatialTransformer);

}  // namespace widend

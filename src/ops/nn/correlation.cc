// Comparing the patches of two images, as in FlowNet (Dosovitskiy et al., 2015).
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

struct CorrelationParams {
  index_t kernel_size = 1, max_displacement = 1, stride1 = 1, stride2 = 1, pad_size = 0;
  bool is_multiply = true;

  // The result has a channel for each of side * side moves of the second image's patch.
  WIDEND_INLINE index_t side() const {
    return (stride2 == 1 ? max_displacement : max_displacement / stride2) * 2 + 1;
  }
  WIDEND_INLINE index_t move(index_t number) const { return (number - side() / 2) * stride2; }
  // Where the first image's patch begins, for a position of the result.
  WIDEND_INLINE index_t start(index_t position) const {
    return position * stride1 + max_displacement - pad_size;
  }
  // The part of that patch where either image has pixels, for a move.
  WIDEND_INLINE Range reached(index_t position, index_t moved, index_t extent) const {
    return {max(start(position), min(0, -moved)),
            min(start(position) + kernel_size, extent - min(0, moved))};
  }
};

template <class T>
struct Images : CorrelationParams {
  const T* images[2];
  index_t channels, height, width, rows, columns;

  WIDEND_INLINE double pixel(int which, index_t plane, index_t y, index_t x) const {
    return y >= 0 && y < height && x >= 0 && x < width
               ? cast<double>(images[which][(plane * height + y) * width + x])
               : 0;
  }
  WIDEND_INLINE double terms() const {
    return static_cast<double>(kernel_size * kernel_size * channels);
  }
};

template <class T>
struct Compare {
  Images<T> in;
  T* out;

  WIDEND_INLINE double term(double a, double b) const {
    return in.is_multiply ? a * b : std::fabs(a - b);
  }
  WIDEND_INLINE void operator()(const Strip& at) const {
    const index_t down = in.move(at.c / in.side()), across = in.move(at.c % in.side());
    const index_t start = in.start(at.x), step = in.stride1;
    const Range ys = in.reached(at.y, down, in.height);
    const Range taps{max(0, min(0, -across) - in.start(at.x + at.count - 1)),
                     min(in.kernel_size, in.width - min(0, across) - start)};
    const Range both{max(0, -across), in.width - max(0, across)};
    double sums[Strip::kLongest];
    for (index_t k = 0; k < at.count; ++k) sums[k] = 0;
    for (index_t y = ys.first; y < ys.last; ++y) {
      allow_interrupt_after((taps.last - taps.first) * in.channels / 16, y - ys.first);
      const bool has_rows = min(y, y + down) >= 0 && max(y, y + down) < in.height;
      for (index_t x = start + taps.first; x < start + taps.last; ++x) {
        // At these positions both images have a pixel.
        Range ks = steps_within(x, step, at.count, both);
        if (!has_rows || ks.first >= ks.last) ks = {0, 0};
        for (index_t plane = at.n * in.channels; plane < (at.n + 1) * in.channels; ++plane) {
          const index_t a = (plane * in.height + y) * in.width + x,
                        b = a + down * in.width + across;
          for (index_t k = ks.first; k < ks.last; ++k) {
            sums[k] += term(cast<double>(in.images[0][a + k * step]),
                            cast<double>(in.images[1][b + k * step]));
          }
          for (index_t k = ks.first > 0 ? 0 : ks.last; k < at.count;
               k = k + 1 == ks.first ? ks.last : k + 1) {
            sums[k] += term(in.pixel(0, plane, y, x + k * step),
                            in.pixel(1, plane, y + down, x + k * step + across));
          }
        }
      }
    }
    for (index_t k = 0; k < at.count; ++k) out[at.flat + k] = cast<T>(sums[k] / in.terms());
  }
};

// Each pixel of one image adds up what the comparisons that it was in pass back.
template <class T>
struct CompareBackward {
  Images<T> in;
  int which;
  const T* dy;
  T* dx;

  // The first position whose patch reaches a pixel of the first image.
  WIDEND_INLINE index_t first_position(index_t pixel) const {
    const index_t distance = max(pixel - in.start(0) - in.kernel_size + 1, 0);
    return in.stride1 == 1 ? distance : ceil_div(distance, in.stride1);
  }
  // Of each comparison with the other image's pixels from (y, x) on.
  WIDEND_INLINE void find_derivatives(double* derivatives, const Strip& at, index_t y,
                                      index_t x) const {
    const index_t row = ((at.n * in.channels + at.c) * in.height + y) * in.width;
    const Range ks = steps_within(x, 1, y >= 0 && y < in.height ? at.count : 0, {0, in.width});
    const T *own = which ? in.images[1] : in.images[0],
            *other = which ? in.images[0] : in.images[1];
    for (index_t k = 0; k < at.count; ++k) derivatives[k] = 0;
    for (index_t k = ks.first; k < ks.last; ++k) derivatives[k] = cast<double>(other[row + x + k]);
    for (index_t k = 0; !in.is_multiply && k < at.count; ++k) {
      const auto value = cast<double>(own[at.flat + k]);
      derivatives[k] = (which ? !(derivatives[k] >= value) : value >= derivatives[k]) ? 1 : -1;
    }
  }
  // For the comparisons of one move, in which the first image's pixels are from (y, x) on.
  WIDEND_INLINE void add(double* sums, const double* derivatives, index_t count, const T* map,
                         index_t y, index_t x) const {
    const Range taps{max(0, x - in.start(in.columns - 1)),
                     min(in.kernel_size, x + count - in.start(0))};
    for (index_t row = first_position(y); row < in.rows && in.start(row) <= y; ++row) {
      for (index_t tap = taps.first; tap < taps.last; ++tap) {
        const index_t start = in.start(0) + tap - x, step = in.stride1;
        const Range columns = steps_within(start, step, in.columns, {0, count});
        for (index_t c = columns.first; c < columns.last; ++c) {
          sums[start + c * step] +=
              derivatives[start + c * step] * cast<double>(map[row * in.columns + c]);
        }
      }
    }
  }
  WIDEND_INLINE void operator()(const Strip& at) const {
    const index_t side = in.side(), toward = which ? -1 : 1;
    double sums[Strip::kLongest], derivatives[Strip::kLongest];
    for (index_t k = 0; k < at.count; ++k) sums[k] = 0;
    for (index_t i = 0; i < side; ++i) {
      for (index_t j = 0; j < side; ++j) {
        find_derivatives(derivatives, at, at.y + toward * in.move(i), at.x + toward * in.move(j));
        add(sums, derivatives, at.count, dy + ((at.n * side + i) * side + j) * in.rows * in.columns,
            at.y - which * in.move(i), at.x - which * in.move(j));
      }
    }
    for (index_t k = 0; k < at.count; ++k) dx[at.flat + k] = cast<T>(sums[k] / in.terms());
  }
};

struct Correlation : CorrelationParams {
  static void declare(Schema<Correlation>& op) {
    op.name("Correlation")
        .doc(
            "FlowNet's correlation layer, which compares each patch of one image with nearby "
            "patches of another. The result has a channel for each displacement, holding the mean "
            "over a patch and the input channels.");
    op.input("data1", "The first images, of shape (batch, channels, height, width).").kept();
    op.input("data2", "The second images, in the shape of `data1`.").kept();
    op.param("kernel_size", &Correlation::kernel_size,
             "The side length of a patch, which must be odd.");
    op.param("max_displacement", &Correlation::max_displacement,
             "The largest displacement along each axis.");
    op.param("stride1", &Correlation::stride1, "The stride between the patches of `data1`.");
    op.param("stride2", &Correlation::stride2, "The stride between displacements.");
    op.param("pad_size", &Correlation::pad_size,
             "The width of the zero padding around both images.");
    op.param("is_multiply", &Correlation::is_multiply,
             "Compare patches by their products, and not by absolute differences.");
  }
  index_t positions(index_t extent) const {
    const index_t border = checked_add(max_displacement, kernel_size / 2);
    const index_t room = checked_add(extent, checked_mul(2, pad_size)) - checked_mul(2, border);
    if (room < 1)
      fail(ErrorKind::value, "an image extent of ", extent, " with a `pad_size` of ", pad_size,
           " is too small: `max_displacement` and `kernel_size` need a border of ", border,
           " on both sides");
    return ceil_div(room, stride1);
  }
  Spec infer(const Spec& a, const Spec& b) const {
    require_dtype(Types::floats, a.dtype, "data1");
    require_rank(a, "data1", 4, 4);
    require_same_shape(a, "data1", b, "data2");
    require_same_dtype(a, "data1", b, "data2");
    if (kernel_size % 2 != 1)
      fail(ErrorKind::value, "`kernel_size` must be odd and positive, not ", kernel_size);
    require_at_least(0, max_displacement, "max_displacement");
    require_at_least(1, stride1, "stride1");
    require_at_least(1, stride2, "stride2");
    require_at_least(0, pad_size, "pad_size");
    const Shape extents{positions(a.shape[2]), positions(a.shape[3])};
    Shape{kernel_size, kernel_size, a.shape[1]}.size();
    return {Shape{a.shape[0], checked_mul(side(), side())} + extents, a.dtype};
  }
  template <class T>
  Images<T> images(const Array& a, const Array& b) const {
    const Shape& shape = a.shape();
    return {*this,    {a.data<T>(), b.data<T>()}, shape[1],           shape[2],
            shape[3], positions(shape[2]),        positions(shape[3])};
  }
  void forward(Device& device, const Array& out, const Array& a, const Array& b) const {
    with_type_among<Types::floats>(a.dtype(), [&]<class T>() {
      for_each_strip<T>(device, out.shape(), kernel_size * kernel_size * a.shape()[1],
                        Compare<T>{images<T>(a, b), out.writable<T>()});
    });
  }
  Gradients gradient(const Backward& back) const {
    const Array a = back.input(0), b = back.input(1);
    Gradients gradients(2);
    for (int which = 0; which < 2; ++which) {
      if (!back.wants(which)) continue;
      const Array dx = gradients[which].whole = empty_like(a, a.shape());
      with_type_among<Types::floats>(a.dtype(), [&]<class T>() {
        for_each_strip<T>(
            device_of(a), a.shape(), 4 * side() * side() * kernel_size,
            CompareBackward<T>{images<T>(a, b), which, back.dy.data<T>(), dx.writable<T>()});
      });
    }
    return gradients;
  }
};

}  // namespace

WIDEND_REGISTER(Correlation);

}  // namespace widend

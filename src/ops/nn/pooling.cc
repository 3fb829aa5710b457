// Pooling: the largest value, the mean or a norm of each window.
#include <cmath>

#include "ops/nn/places.h"
#include "ops/nn/windows.h"
#include "ops/reduction.h"

namespace widend {
namespace {

enum class Pool { max, avg, sum, lp };

struct Pooler {
  Windows windows;
  Pool kind = Pool::max;
  index_t power = 1;
  bool counts_border = true;

  WIDEND_INLINE static Range pixels(const Sliding& axis, index_t place) {
    const index_t start = axis.at(place, 0);
    return {greater(start, 0), lesser(start + axis.taps, axis.size)};
  }
  // The places whose windows hold a pixel.
  WIDEND_INLINE static Range covering(const Sliding& axis, index_t pixel) {
    const index_t moved = pixel - axis.offset;
    return {moved < axis.taps ? 0 : (moved - axis.taps) / axis.step + 1,
            lesser(axis.places, moved / axis.step + 1)};
  }
  // What a sum is divided by, along one axis.
  WIDEND_INLINE double divisor(const Sliding& axis, index_t place) const {
    const index_t start = axis.at(place, 0);
    const Range range = counts_border
                            ? Range{start, lesser(start + axis.taps, axis.size - axis.offset)}
                            : pixels(axis, place);
    return kind == Pool::avg ? static_cast<double>(greater(range.last - range.first, 1)) : 1;
  }
  WIDEND_INLINE double divisor(index_t z, index_t y, index_t x) const {
    return divisor(windows.axes[0], z) * divisor(windows.axes[1], y) * divisor(windows.axes[2], x);
  }

  // Calls visit(flat position) for each pixel of a window.
  template <class Visit>
  WIDEND_INLINE void each_pixel(const Place& at, const Visit& visit) const {
    const auto& [deep, down, across] = windows.axes;
    const Range zs = pixels(deep, at.c), ys = pixels(down, at.y), xs = pixels(across, at.x);
    for (index_t z = zs.first; z < zs.last; ++z) {
      for (index_t y = ys.first; y < ys.last; ++y) {
        allow_interrupt_after(xs.last - xs.first, y - ys.first);
        const index_t row = ((at.n * deep.size + z) * down.size + y) * across.size;
        for (index_t x = xs.first; x < xs.last; ++x) visit(row + x);
      }
    }
  }
};

template <class T>
struct PoolWindow : Pooler {
  const T* image;
  T* out;
  index_t* winners;  // If not null, it gets the position of each first maximum, in place of `out`.

  WIDEND_INLINE void operator()(const Place& at) const {
    using Real = Compute<T>;
    Real best = -std::numeric_limits<Real>::infinity();
    index_t winner = kNoRow;
    if (winners) {
      each_pixel(at, [&](index_t i) {
        const auto x = cast<Real>(image[i]);
        const bool wins = (winner == kNoRow) | (x > best) | ((x != x) & (best == best));
        best = wins ? x : best;
        winner = wins ? i : winner;
      });
      winners[at.flat] = winner;
    } else if (kind == Pool::max) {
      bool any_nan = false;
      each_pixel(at, [&](index_t i) {
        const auto x = cast<Real>(image[winner = i]);
        best = x > best ? x : best;
        any_nan |= x != x;
      });
      out[at.flat] = cast<T>(any_nan            ? std::numeric_limits<Real>::quiet_NaN()
                             : winner == kNoRow ? std::numeric_limits<Real>::lowest()
                                                : best);
    } else {
      double sum = 0;
      each_pixel(at, [&](index_t i) {
        const auto x = cast<double>(image[i]);
        sum += power == 1 ? x : power == 2 ? x * x : x * x * x;
      });
      out[at.flat] = cast<T>(power == 1   ? sum / divisor(at.c, at.y, at.x)
                             : power == 2 ? std::sqrt(sum)
                                          : std::cbrt(sum));
    }
  }
};

// Each pixel adds up what the windows that hold it pass back.
template <class T>
struct PoolSlope : Pooler {
  const T *dy, *image, *pooled;
  const index_t* winners;
  T* dx;

  WIDEND_INLINE void operator()(const Place& at) const {
    const auto& [deep, down, across] = windows.axes;
    const Range zs = covering(deep, at.c), ys = covering(down, at.y), xs = covering(across, at.x);
    double sum = 0;
    for (index_t z = zs.first; z < zs.last; ++z) {
      for (index_t y = ys.first; y < ys.last; ++y) {
        for (index_t x = xs.first; x < xs.last; ++x) {
          const index_t i = ((at.n * deep.places + z) * down.places + y) * across.places + x;
          const auto term = cast<double>(dy[i]);
          if (winners) {
            sum += winners[i] == at.flat ? term : 0;
          } else if (power == 1) {
            sum += term / divisor(z, y, x);
          } else if (const auto norm = cast<double>(pooled[i]); norm != 0) {
            const double ratio = cast<double>(image[at.flat]) / norm;
            sum += term * (power == 2 ? ratio : ratio * ratio);
          }
        }
      }
    }
    dx[at.flat] = cast<T>(sum);
  }
};

struct PoolImages : Pooler {
  static void declare(Schema<PoolImages>& op) {
    op.name("_Pooling").keeps_output().input("data", "").kept();
  }
  Spec infer(const Array& data) const {
    return {data.shape().slice(0, 2) + windows.own(&Sliding::places), data.dtype()};
  }

  template <class T>
  void run(Device& device, index_t planes, const T* image, T* out, index_t* winners) const {
    for_each_place(device, Shape{planes} + windows.all(&Sliding::places), windows.taps(),
                   PoolWindow<T>{*this, image, out, winners});
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const index_t planes = data.shape().slice(0, 2).size();
    if (windows.own(&Sliding::taps) == data.shape().slice(2) && windows.places() == 1 &&
        windows.all(&Sliding::offset) == Shape{0, 0, 0} && power == 1) {
      // Reductions are vectorised, and share a large window among the threads.
      const Array lines = data.reshaped({planes, windows.size()});
      if (kind == Pool::max) return max_into(out.flat(), lines, 1);
      return kind == Pool::avg ? mean_into(out.flat(), lines, 1)
                               : sum_into(out, lines, {planes, 1});
    }
    data.storage().will_read({data.data(), data.bytes()});
    with_type_among<Types::floats>(data.dtype(), [&]<class T>() {
      run<T>(device, planes, data.data<T>(), out.writable<T>(), nullptr);
    });
  }
  Gradients gradient(const Backward& b) const {
    Device& device = device_of(b.dy);
    const Array dx = blank_like(b.dy, b.spec(0).shape);
    const Array image = kind == Pool::max || power > 1 ? b.input(0) : dx,
                pooled = power > 1 ? b.output() : b.dy;
    const index_t size = windows.size(), places = windows.places();
    in_batches(dx.shape().slice(0, 2).size(), places, [&](index_t first, index_t last) {
      const Array winners = Array::uninitialized({kind == Pool::max ? last - first : 0, places},
                                                 DType::int64, dx.context());
      index_t* won = kind == Pool::max ? winners.writable<index_t>() : nullptr;
      with_type_among<Types::floats>(dx.dtype(), [&]<class T>() {
        const T* own = image.data<T>() + first * size;
        if (won) run<T>(device, last - first, own, nullptr, won);
        const PoolSlope<T> slope{*this, b.dy.data<T>() + first * places,
                                 own,   pooled.data<T>() + first * places,
                                 won,   dx.writable<T>() + first * size};
        for_each_place(device, Shape{last - first} + windows.all(&Sliding::size),
                       lesser(windows.taps(), places), slope);
      });
    });
    return {dx};
  }
};

struct PoolingLayer : WindowParams {
  Pool pool_type = Pool::max;
  bool global_pool = false, cudnn_off = false;
  enum class Convention { valid, full, same } pooling_convention = Convention::valid;
  std::optional<index_t> p_value;
  std::optional<bool> count_include_pad;
  std::optional<ImageLayout> layout;

  static void declare(Schema<PoolingLayer>& op) {
    op.name("Pooling").composite().doc(
        "One number for each window of each channel. The gradient of 'max' goes to the first of "
        "equal values.");
    declare_kernel(op.input("data", "The images, of a float dtype."));
    op.param("pool_type", &PoolingLayer::pool_type,
             "Which number. 'lp' is the p-th root of the sum of p-th powers.",
             {"max", "avg", "sum", "lp"});
    op.param("global_pool", &PoolingLayer::global_pool, "Take the whole image as the window.");
    op.param("cudnn_off", &PoolingLayer::cudnn_off, "Has no effect.");
    op.param("pooling_convention", &PoolingLayer::pooling_convention,
             "'full' keeps a last window that overhangs. 'same' has one for each stride that "
             "begins in the image.",
             {"valid", "full", "same"});
    declare_steps(op, false);
    op.param("p_value", &PoolingLayer::p_value, "For 'lp': 1, 2 or 3.");
    declare_layout(op.param("count_include_pad", &PoolingLayer::count_include_pad,
                            "Whether 'avg' counts the border; by default it does."));
  }
  Windows windows(const Shape& image) const {
    if (global_pool) return WindowParams{image}.fitted(image);
    Windows result = pooling_convention == Convention::same ? over(image) : fitted(image);
    for (index_t a = 0; a < result.rank && pooling_convention != Convention::valid; ++a) {
      Sliding& axis = result[a];
      axis.places = pooling_convention == Convention::same
                        ? ceil_div(axis.padded_size(), axis.step)
                        : ceil_div(axis.padded_size() - axis.taps, axis.step) + 1;
    }
    return result;
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const bool last = has_channels_last(layout, in[0]);
    require_dtype(Types::floats, in[0].dtype(), "data");
    const index_t power = pool_type == Pool::lp ? p_value.value_or(0) : 1;
    if (power < 1 || power > 3)
      fail(ErrorKind::value, "pool_type='lp' needs a `p_value` of 1, 2 or 3");
    const Array images = last ? move_axis(in[0], -1, 1) : in[0];
    const PoolImages op{
        {windows(images.shape().slice(2)), pool_type, power, count_include_pad.value_or(true)}};
    return last ? move_axis(call(op, {images}), 1, -1) : call(op, {images}, out);
  }
};

}  // namespace

WIDEND_REGISTER(PoolingLayer);

}  // namespace widend

// Pooling: the largest value, the mean or a norm of each window.
#include <cmath>

#include "device/cpu/convolution/sliding.h"
#include "ops/common/reduction.h"
#include "ops/nn/for_each_position.h"
#include "ops/nn/layers.h"
#include "ops/nn/windows.h"

namespace widend {
namespace {

enum class Pool { max, avg, sum, lp };

struct PoolParams {
  Windows windows;
  Pool kind = Pool::max;
  index_t power = 1;
  bool counts_border = true;

  WIDEND_INLINE static Range pixels(const WindowAxis& axis, index_t position) {
    const index_t start = axis.at(position, 0);
    return {max(start, 0), min(start + axis.taps, axis.size)};
  }
  // The positions whose windows hold a pixel.
  WIDEND_INLINE static Range covering(const WindowAxis& axis, index_t pixel) {
    const index_t moved = pixel - axis.offset;
    return {moved < axis.taps ? 0 : (moved - axis.taps) / axis.step + 1,
            min(axis.positions, moved / axis.step + 1)};
  }
  // What a sum is divided by, along one axis.
  WIDEND_INLINE double divisor(const WindowAxis& axis, index_t position) const {
    const index_t start = axis.at(position, 0);
    const Range range = counts_border
                            ? Range{start, min(start + axis.taps, axis.size - axis.offset)}
                            : pixels(axis, position);
    return kind == Pool::avg ? static_cast<double>(max(range.last - range.first, 1)) : 1;
  }
  WIDEND_INLINE double divisor(index_t z, index_t y, index_t x) const {
    return divisor(windows.axes[0], z) * divisor(windows.axes[1], y) * divisor(windows.axes[2], x);
  }

  WIDEND_INLINE bool holds_pixels(index_t z, index_t y, index_t x) const {
    const auto& [deep, down, across] = windows.axes;
    const Range zs = pixels(deep, z), ys = pixels(down, y), xs = pixels(across, x);
    return zs.first < zs.last && ys.first < ys.last && xs.first < xs.last;
  }

  // Calls visit(k, flat offset) for each pixel in the window of each of a strip's positions.
  template <class Visit>
  WIDEND_INLINE void each_pixel(const Strip& at, const Visit& visit) const {
    const auto& [deep, down, across] = windows.axes;
    const Range zs = pixels(deep, at.c), ys = pixels(down, at.y);
    const index_t start = across.at(at.x, 0), step = across.step;
    const Range taps{max(0, -across.at(at.x + at.count - 1, 0)),
                     min(across.taps, across.size - start)};
    for (index_t z = zs.first; z < zs.last; ++z) {
      for (index_t y = ys.first; y < ys.last; ++y) {
        allow_interrupt_after(taps.last - taps.first, y - ys.first);
        const index_t row = ((at.n * deep.size + z) * down.size + y) * across.size + start;
        if (at.count == 1) {
          for (index_t tap = taps.first; tap < taps.last; ++tap) visit(0, row + tap);
          continue;
        }
        for (index_t tap = taps.first; tap < taps.last; ++tap) {
          const Range ks = steps_within(start + tap, step, at.count, {0, across.size});
          if (step == 2) {  // The usual stride, which vectors can load once it is known.
            for (index_t k = ks.first; k < ks.last; ++k) visit(k, row + tap + 2 * k);
          } else {
            for (index_t k = ks.first; k < ks.last; ++k) visit(k, row + tap + k * step);
          }
        }
      }
    }
  }
};

template <class T>
struct PoolWindows : PoolParams {
  using Real = Compute<T>;

  const T* image;
  T* out;
  index_t* winners;  // If not null, it gets the position of each first maximum, in place of `out`.

  WIDEND_INLINE void sum_windows(const Strip& at) const {
    double sums[Strip::kLongest];
    for (index_t k = 0; k < at.count; ++k) sums[k] = 0;
    each_pixel(at, [&](index_t k, index_t i) {
      const auto x = cast<double>(image[i]);
      sums[k] += power == 1 ? x : power == 2 ? x * x : x * x * x;
    });
    for (index_t k = 0; k < at.count; ++k) {
      out[at.flat + k] = cast<T>(power == 1   ? sums[k] / divisor(at.c, at.y, at.x + k)
                                 : power == 2 ? std::sqrt(sums[k])
                                              : std::cbrt(sums[k]));
    }
  }
  WIDEND_INLINE void operator()(const Strip& at) const {
    if (kind != Pool::max) return sum_windows(at);
    Real bests[Strip::kLongest];
    for (index_t k = 0; k < at.count; ++k) bests[k] = -std::numeric_limits<Real>::infinity();
    each_pixel(at, [&](index_t k, index_t i) {
      const auto x = cast<Real>(image[i]);
      bests[k] = ((x > bests[k]) | (x != x)) ? x : bests[k];
    });
    if (winners) {
      // As unsigned numbers, positions are all below kNoRow.
      auto* const won = reinterpret_cast<std::uint64_t*>(winners) + at.flat;
      for (index_t k = 0; k < at.count; ++k) won[k] = static_cast<std::uint64_t>(kNoRow);
      each_pixel(at, [&](index_t k, index_t i) {
        const auto x = cast<Real>(image[i]);
        const std::uint64_t own = i | -index_t{!(x >= bests[k]) & (x == x)};
        won[k] = own < won[k] ? own : won[k];
      });
      return;
    }
    for (index_t k = 0; k < at.count; ++k) {
      constexpr Real kLowest = std::numeric_limits<Real>::lowest();
      const bool is_empty = bests[k] < kLowest && !holds_pixels(at.c, at.y, at.x + k);
      out[at.flat + k] = cast<T>(is_empty ? kLowest : bests[k]);
    }
  }
};

// Each pixel adds up what the windows that hold it pass back.
template <class T>
struct PoolBackward : PoolParams {
  const T *dy, *image, *pooled;
  const index_t* winners;
  T* dx;

  WIDEND_INLINE void operator()(const Strip& at) const {
    const auto& [deep, down, across] = windows.axes;
    const Range zs = covering(deep, at.c), ys = covering(down, at.y);
    const Range xs{covering(across, at.x).first, covering(across, at.x + at.count - 1).last};
    double sums[Strip::kLongest + 1];  // The last takes what goes to other strips.
    for (index_t k = 0; k <= at.count; ++k) sums[k] = 0;
    for (index_t z = zs.first; z < zs.last; ++z) {
      for (index_t y = ys.first; y < ys.last; ++y) {
        const index_t row = ((at.n * deep.positions + z) * down.positions + y) * across.positions;
        for (index_t x = xs.first; x < xs.last; ++x) {
          const auto term = cast<double>(dy[row + x]);
          if (winners) {
            const std::uint64_t k = winners[row + x] - at.flat, other = at.count;
            sums[k < other ? k : other] += term;
            continue;
          }
          const double norm = power == 1 ? divisor(z, y, x) : cast<double>(pooled[row + x]);
          const index_t start = across.at(x, 0) - at.x, end = min(start + across.taps, at.count);
          for (index_t k = max(start, 0); k < end && norm != 0; ++k) {
            const double ratio = power == 1 ? 0 : cast<double>(image[at.flat + k]) / norm;
            sums[k] += power == 1 ? term / norm : term * (power == 2 ? ratio : ratio * ratio);
          }
        }
      }
    }
    for (index_t k = 0; k < at.count; ++k) dx[at.flat + k] = cast<T>(sums[k]);
  }
};

struct PoolImages : PoolParams {
  static void declare(Schema<PoolImages>& op) {
    op.name("_Pooling").keeps_output().input("data", "").kept();
  }
  Spec infer(const Spec& data) const {
    return {data.shape.slice(0, 2) + windows.own(&WindowAxis::positions), data.dtype};
  }

  // With fewer channels, most of that kernel's lanes would idle.
  bool slides(const Array& images) const {
    return kind == Pool::max && images.context().type == DeviceType::cpu &&
           images.dtype() == DType::float32 && images.shape()[1] >= 8 && cpu::can_pool(windows);
  }
  void slide(cpu::SlideJob::Kind what, const Array& images, const Array& features,
             float* dx) const {
    cpu::slide({what,
                cpu::as_images(images, windows, &WindowAxis::size),
                cpu::as_images(features, windows, &WindowAxis::positions),
                windows.axes[1],
                windows.axes[2],
                nullptr,
                {},
                dx});
  }
  template <class T>
  void run(Device& device, index_t planes, const T* image, T* out, index_t* winners) const {
    for_each_strip<T>(device, Shape{planes} + windows.all(&WindowAxis::positions), windows.taps(),
                      PoolWindows<T>{*this, image, out, winners});
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const index_t planes = data.shape().slice(0, 2).size();
    if (windows.own(&WindowAxis::taps) == data.shape().slice(2) && windows.positions() == 1 &&
        windows.all(&WindowAxis::offset) == Shape{0, 0, 0} && power == 1) {
      // Reductions are vectorised, and share a large window among the threads.
      const Array lines = data.reshaped({planes, windows.size()});
      if (kind == Pool::max) return max_into(out.flat(), lines, 1);
      return kind == Pool::avg ? mean_into(out.flat(), lines, 1)
                               : sum_into(out, lines, {planes, 1});
    }
    data.storage().will_read({data.data(), data.bytes()});
    if (slides(data)) return out.writable(), slide(cpu::SlideJob::max, data, out, nullptr);
    with_type_among<Types::floats>(data.dtype(), [&]<class T>() {
      run<T>(device, planes, data.data<T>(), out.writable<T>(), nullptr);
    });
  }
  Gradients gradient(const Backward& b) const {
    Device& device = device_of(b.dy);
    const Array dx = empty_like(b.dy, b.spec(0).shape);
    const Array image = kind == Pool::max || power > 1 ? b.input(0) : dx,
                pooled = power > 1 ? b.output() : b.dy;
    if (slides(image)) {
      slide(cpu::SlideJob::max_gradient, image, b.dy, dx.writable<float>());
      return {dx};
    }
    const index_t size = windows.size(), positions = windows.positions();
    in_batches(dx.shape().slice(0, 2).size(), positions, [&](index_t first, index_t last) {
      const Array winners = Array::uninitialized({kind == Pool::max ? last - first : 0, positions},
                                                 DType::int64, dx.context());
      index_t* won = kind == Pool::max ? winners.writable<index_t>() : nullptr;
      with_type_among<Types::floats>(dx.dtype(), [&]<class T>() {
        const T* own = image.data<T>() + first * size;
        if (won) run<T>(device, last - first, own, nullptr, won);
        const PoolBackward<T> backward{*this, b.dy.data<T>() + first * positions,
                                       own,   pooled.data<T>() + first * positions,
                                       won,   dx.writable<T>() + first * size};
        for_each_strip<T>(device, Shape{last - first} + windows.all(&WindowAxis::size),
                          min(windows.taps(), positions), backward);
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
        "Max, average, sum or Lp pooling over sliding windows, in 1 to 3 dimensions. The gradient "
        "of 'max' goes to the first of equal values.");
    declare_kernel(
        op.input("data", "The input images, of a float dtype, with axes as `layout` says."));
    op.param("pool_type", &PoolingLayer::pool_type,
             "The reduction over each window. 'lp' is the p-th root of the sum of p-th powers.",
             {"max", "avg", "sum", "lp"});
    op.param("global_pool", &PoolingLayer::global_pool,
             "Pool over the whole image, ignoring `kernel`.");
    op.param("cudnn_off", &PoolingLayer::cudnn_off,
             "Ignored; accepted for compatibility with MXNet.");
    op.param("pooling_convention", &PoolingLayer::pooling_convention,
             "How the output size rounds: 'valid' drops a last window that overhangs, 'full' keeps "
             "it, and 'same' has a window for each stride that begins in the image.",
             {"valid", "full", "same"});
    declare_steps(op, false);
    op.param("p_value", &PoolingLayer::p_value, "The exponent p of 'lp' pooling: 1, 2 or 3.");
    declare_layout(
        op.param("count_include_pad", &PoolingLayer::count_include_pad,
                 "Whether 'avg' counts the padding in its divisor; by default it does."));
  }
  Windows windows(const Shape& image) const {
    if (global_pool) return WindowParams{image}.fitted(image);
    Windows result = pooling_convention == Convention::same ? over(image) : fitted(image);
    for (index_t a = 0; a < result.rank && pooling_convention != Convention::valid; ++a) {
      WindowAxis& axis = result[a];
      axis.positions = pooling_convention == Convention::same
                           ? ceil_div(axis.padded_size(), axis.step)
                           : ceil_div(axis.padded_size() - axis.taps, axis.step) + 1;
    }
    return result;
  }
  index_t power() const { return pool_type == Pool::lp ? p_value.value_or(0) : 1; }
  Spec infer(const Spec& data) const {
    require_image_rank(data, layout);
    require_dtype(Types::floats, data.dtype, "data");
    if (power() < 1 || power() > 3)
      fail(ErrorKind::value, "pool_type='lp' needs a `p_value` of 1, 2 or 3");
    const bool last = has_channels_last(layout);
    const Shape images = last ? with_axis_moved(data.shape, -1, 1) : data.shape;
    const Shape pooled = images.slice(0, 2) + windows(images.slice(2)).own(&WindowAxis::positions);
    return {last ? with_axis_moved(pooled, 1, -1) : pooled, data.dtype};
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const bool last = has_channels_last(layout);
    const Array images = last ? move_axis(in[0], -1, 1) : in[0];
    const PoolImages op{
        {windows(images.shape().slice(2)), pool_type, power(), count_include_pad.value_or(true)}};
    return last ? move_axis(call(op, {images}), 1, -1) : call(op, {images}, out);
  }
};

}  // namespace

WIDEND_REGISTER(PoolingLayer);

std::optional<PoolingWindows> pooling_windows(const Operation& operation, const Shape& images) {
  const auto& op = parameters_of<PoolingLayer>(operation);
  if (has_channels_last(op.layout) || (op.pool_type != Pool::max && op.pool_type != Pool::avg))
    return std::nullopt;
  return PoolingWindows{op.windows(images.slice(2)), op.pool_type == Pool::max};
}

}  // namespace widend

#include "ops/nn/patches.h"

#include "ops/common/ops.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

// An item moves a run of one row of the matrix, a row of the image at a time.
template <class T, bool kUnfolds>
struct MoveRun {
  Windows windows;
  T* images;
  Compute<T>* matrix;
  Reader bias;
  index_t channels, first, columns, run, runs;

  WIDEND_INLINE void operator()(index_t item) const {
    const auto& [deep, down, across] = windows.axes;
    const index_t row = item / runs, start = item % runs * run;
    const index_t channel = row / windows.taps(), tap = row % windows.taps();
    const index_t tap_z = tap / across.taps / down.taps, tap_y = tap / across.taps % down.taps;
    const index_t shift = across.at(0, tap % across.taps), step = across.step;
    // The positions whose tap is inside the image's width.
    const index_t low = ceil_div(max(-shift, 0), step),
                  high = ceil_div(max(across.size - shift, 0), step);
    const auto added = static_cast<Compute<T>>(bias ? bias.get(channel) : -0.0);

    const index_t line = (first + start) / across.positions, slab = line / down.positions;
    index_t x = (first + start) % across.positions, y = line % down.positions;
    index_t z = slab % deep.positions, n = slab / deep.positions;
    Compute<T>* values = matrix + row * columns + start;
    for (index_t left = min(run, columns - start); left > 0;) {
      const index_t count = min(left, across.positions - x), depth = deep.at(z, tap_z),
                    height = down.at(y, tap_y);
      const bool inside = deep.holds(depth) && down.holds(height);
      const index_t from = inside ? min(max(low - x, 0), count) : count,
                    to = max(from, min(high - x, count));
      if (from < to) {
        T* pixels =
            images +
            (((n * channels + channel) * deep.size + depth) * down.size + height) * across.size +
            (x + from) * step + shift;
        step == 1 ? move(values + from, pixels, 1, to - from, added)
                  : move(values + from, pixels, step, to - from, added);
      }
      if constexpr (kUnfolds) {
        for (index_t i = 0; i < from; ++i) values[i] = 0;
        for (index_t i = to; i < count; ++i) values[i] = 0;
      }
      values += count;
      left -= count;
      x = 0;
      if (++y < down.positions) continue;
      y = 0;
      if (++z < deep.positions) continue;
      z = 0;
      ++n;
    }
  }
  WIDEND_INLINE static void move(Compute<T>* __restrict values, T* __restrict pixels, index_t step,
                                 index_t count, [[maybe_unused]] Compute<T> added) {
    for (index_t i = 0; i < count; ++i) {
      if constexpr (kUnfolds) {
        values[i] = cast<Compute<T>>(pixels[i * step]);
      } else {
        pixels[i * step] = cast<T>(values[i] + added);
      }
    }
  }
};

template <bool kUnfolds>
void move_columns(const Array& images, const Windows& windows, index_t first, const Array& matrix,
                  const Array& bias) {
  if (matrix.size() == 0) return;
  Device& device = device_of(images);
  const index_t columns = matrix.shape()[1], run = min(columns, run_length(device)),
                runs = ceil_div(columns, run);
  with_type_among<Types::floats>(images.dtype(), [&]<class T>() {
    const MoveRun<T, kUnfolds> job{windows,
                                   const_cast<T*>(images.data<T>()),
                                   matrix.writable<Compute<T>>(),
                                   bias ? Reader(bias) : Reader(),
                                   images.shape()[1],
                                   first,
                                   columns,
                                   run,
                                   runs};
    for_each_scalar(device, matrix.shape()[0] * runs, job, 8 * run + 128);
  });
}

// Each pixel adds up the columns' elements that came from it.
template <class T>
struct AddTaps {
  Windows windows;
  const T* columns;
  T* images;

  // The position whose tap is at a pixel, or -1.
  WIDEND_INLINE static index_t position(const WindowAxis& axis, index_t pixel, index_t tap) {
    const index_t moved = pixel - axis.at(0, tap);
    return moved >= 0 && moved % axis.step == 0 && moved / axis.step < axis.positions
               ? moved / axis.step
               : -1;
  }
  WIDEND_INLINE void operator()(const Strip& at) const {
    const auto& [deep, down, across] = windows.axes;
    double sums[Strip::kLongest];
    for (index_t k = 0; k < at.count; ++k) sums[k] = 0;
    for (index_t i = 0; i < deep.taps; ++i) {
      for (index_t j = 0, z = position(deep, at.c, i); z >= 0 && j < down.taps; ++j) {
        for (index_t k = 0, y = position(down, at.y, j); y >= 0 && k < across.taps; ++k) {
          const index_t row = ((at.n * deep.taps + i) * down.taps + j) * across.taps + k;
          const T* terms =
              columns + ((row * deep.positions + z) * down.positions + y) * across.positions;
          const index_t start = across.at(0, k) - at.x, step = across.step;
          const Range xs = steps_within(start, step, across.positions, {0, at.count});
          for (index_t x = xs.first; x < xs.last; ++x)
            sums[start + x * step] += cast<double>(terms[x]);
        }
      }
    }
    for (index_t k = 0; k < at.count; ++k) images[at.flat + k] = cast<T>(sums[k]);
  }
};

struct ColumnsToImage : WindowParams {
  Shape output_size;

  static void declare(Schema<ColumnsToImage>& op) {
    op.name("col2im").composed_gradient().doc(
        "The transpose of `im2col`: sums sliding-window columns back into images.");
    op.input("data",
             "The columns, of shape (batch, channels * kernel elements, window positions).");
    op.param("output_size", &ColumnsToImage::output_size,
             "The spatial extents of the output images.")
        .required();
    declare_steps(declare_kernel(op).required());
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 3, 3);
    const Windows windows = fitted(output_size);
    const index_t samples = data.shape[0], channels = ceil_div(data.shape[1], windows.taps());
    require_shape(data, "data", {samples, channels * windows.taps(), windows.positions()});
    return {Shape{samples, channels} + output_size, data.dtype};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const Windows windows = fitted(output_size);
    const Shape planes = Shape{out.shape()[0] * out.shape()[1]} + windows.all(&WindowAxis::size);
    with_type_among<Types::floats>(data.dtype(), [&]<class T>() {
      for_each_strip<T>(device, planes, windows.taps(),
                        AddTaps<T>{windows, data.data<T>(), out.writable<T>()});
    });
  }
  Gradients gradient(const Backward& b) const;
};

struct ImageToColumns : WindowParams {
  static void declare(Schema<ImageToColumns>& op) {
    op.name("im2col").composed_gradient().doc(
        "Unfolds each sliding window of an image into a column, giving shape (batch, channels * "
        "kernel elements, window positions).");
    op.input("data", "The input images, of shape (batch, channels, ...) and a float dtype.");
    declare_steps(declare_kernel(op).required());
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 3, 5);
    const Windows windows = fitted(data.shape.slice(2));
    return {{data.shape[0], checked_mul(data.shape[1], windows.taps()), windows.positions()},
            data.dtype};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    const Windows windows = fitted(data.shape().slice(2));
    out.writable();
    in_tiles(device, out.shape()[0] * windows.positions(), out.shape()[1], 1,
             [&](index_t first, index_t last) {
               put_columns(out, at_each_position(windows), first,
                           unfold(data, windows, first, last));
             });
  }
  Gradients gradient(const Backward& b) const {
    return {call(ColumnsToImage{*this, b.spec(0).shape.slice(2)}, {b.dy})};
  }
};

Gradients ColumnsToImage::gradient(const Backward& b) const {
  return {call(ImageToColumns{*this}, {b.dy})};
}

}  // namespace

WIDEND_REGISTER(ImageToColumns, ColumnsToImage);

Array unfold(const Array& images, const Windows& windows, index_t first, index_t last) {
  const Shape shape{checked_mul(images.shape()[1], windows.taps()), last - first};
  const Array matrix = Array::uninitialized(shape, working_dtype(images.dtype()), images.context());
  move_columns<true>(images, windows, first, matrix, {});
  return matrix;
}

void put_columns(const Array& images, const Windows& windows, index_t first, const Array& matrix,
                 const Array& bias) {
  move_columns<false>(images, windows, first, matrix, bias);
}

void in_tiles(const Device& device, index_t columns, index_t rows, index_t least,
              FunctionRef<void(index_t, index_t)> body) {
  // On the CPU a tile stays in the cache from one step to the next.
  const index_t elements = device.type == DeviceType::gpu ? 1 << 25 : 1 << 20;
  const index_t width = max(max(least, 1), elements / max(rows, 1));
  for (index_t first = 0; first < columns && rows > 0; first += width) {
    body(first, min(columns, first + width));
    allow_interrupt();
  }
}

}  // namespace widend

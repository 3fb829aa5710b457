// A pass along an axis lists its weights in a table, a few rows at a time, and applies them to
// every line. The transpose lists who read each pixel, so it too only gathers, and needs no
// atomics.
#include "ops/image/resample.h"

#include "ops/image/filters.h"
#include "ops/image/images.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

// Row r is of the written pixel `origin + r`, and has room for `width` weights.
struct WeightTable {
  index_t origin, width;
  Range* reads;
  double* weights;
};

struct ListReads {
  AxisFilter filter;
  bool transposed;
  WeightTable table;

  // The first resized pixel whose taps begin, or end, after `position`.
  WIDEND_INLINE index_t first_after(index_t position, bool by_end) const {
    const auto near = static_cast<index_t>(__int128{position} * filter.target / filter.source);
    index_t low = max(near - table.width, 0), high = min(near + table.width, filter.target);
    while (low < high) {
      const index_t middle = low + (high - low) / 2;
      const Taps taps = filter.taps(middle);
      if (taps.first + (by_end ? taps.count : 0) > position) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
  WIDEND_INLINE void operator()(index_t row) const {
    const index_t pixel = table.origin + row;
    if (transposed) {
      table.reads[row] = {first_after(pixel, true), first_after(pixel, false)};
    } else {
      const Taps taps = filter.taps(pixel);
      table.reads[row] = {taps.first, taps.first + taps.count};
    }
  }
};

struct ListWeights : ListReads {
  WIDEND_INLINE void operator()(index_t i) const {
    const index_t row = i / table.width, k = i % table.width, pixel = table.origin + row;
    const index_t other = table.reads[row].first + k;
    if (other >= table.reads[row].last) return;
    const Taps taps = filter.taps(transposed ? other : pixel);
    index_t first = k, last = k + 1;
    if (transposed) {
      // An edge also stands for the taps beyond it.
      first = pixel == 0 ? 0 : pixel - taps.first;
      last = pixel == filter.source - 1 ? taps.count : pixel - taps.first + 1;
    }
    double sum = 0;
    for (index_t tap = first; tap < last; ++tap) sum += filter.weight(taps, tap);
    table.weights[i] = sum;
  }
};

// How the last pass turns sums into pixels. The fixed-point forms undo both passes' scale.
enum class Rounding { none, to_even, fixed, fixed_linear };

// From (outer, from, inner) to (outer, to, inner). A position's `c` is along outer.
struct AxisPass {
  WeightTable table;
  index_t from, to, inner;

  WIDEND_INLINE index_t read_at(const Position& at, index_t pixel) const {
    return (at.c * from + min(max(pixel, 0), from - 1)) * inner + at.x;
  }
  WIDEND_INLINE index_t written_at(const Position& at) const {
    return (at.c * to + table.origin + at.y) * inner + at.x;
  }
};

// Both kernels skip zero weights, so that an infinity reaches only the pixels that it is part of.
struct WeighElement : AxisPass {
  Reader in;
  Writer out;
  Rounding rounding;
  PixelRange range;

  WIDEND_INLINE void operator()(const Position& at) const {
    const Range reads = table.reads[at.y];
    const double* weights = table.weights + at.y * table.width;
    double sum = 0;
    for (index_t k = 0; k < reads.last - reads.first; ++k) {
      allow_interrupt_after(1, k);
      if (weights[k] != 0) sum += weights[k] * in.get(read_at(at, reads.first + k));
    }
    if (rounding == Rounding::fixed) sum = std::floor(sum * 0x1p-22 + 0.5);
    out.set(written_at(at), rounding == Rounding::none ? sum : range.clamped(std::rint(sum)));
  }
};

// It gives float32, or uint8 for Rounding::fixed_linear, whose weights and inputs are whole.
template <class In, class Out>
struct WeighStrip : AxisPass {
  using Sum = std::conditional_t<kIsFloat<Out>, double, std::int32_t>;

  const In* in;
  Out* out;

  WIDEND_INLINE void operator()(const Strip& at) const {
    is_pair(at.y) ? weigh_pair(at) : weigh(at, at.count);
  }
  // Whether a pixel is made of two of the source's, neither of which is skipped.
  WIDEND_INLINE bool is_pair(index_t row) const {
    const Range reads = table.reads[row];
    const double* weights = table.weights + row * table.width;
    return reads.last - reads.first == 2 && reads.first >= 0 && reads.last <= from &&
           weights[0] != 0 && weights[1] != 0;
  }
  WIDEND_INLINE void weigh_pair(const Strip& at) const {
    const double* weights = table.weights + at.y * table.width;
    const auto first = static_cast<Sum>(weights[0]), second = static_cast<Sum>(weights[1]);
    const In* line = in + (at.c * from + table.reads[at.y].first) * inner + at.x;
    Out* target = out + written_at(at);
    WIDEND_INDEPENDENT_ITERATIONS
    for (index_t x = 0; x < at.count; ++x)
      target[x] = pixel(term(first, line[x]) + term(second, line[inner + x]));
  }
  WIDEND_INLINE void weigh(const Position& at, index_t count) const {
    const Range reads = table.reads[at.y];
    const double* weights = table.weights + at.y * table.width;
    Sum sums[Strip::kLongest];
    for (index_t x = 0; x < count; ++x) sums[x] = 0;
    for (index_t k = 0; k < reads.last - reads.first; ++k) {
      allow_interrupt_after(1, k);
      const auto weight = static_cast<Sum>(weights[k]);
      if (weight == 0) continue;
      const In* line = in + read_at(at, reads.first + k);
      for (index_t x = 0; x < count; ++x) sums[x] += term(weight, line[x]);
    }
    Out* line = out + written_at(at);
    for (index_t x = 0; x < count; ++x) line[x] = pixel(sums[x]);
  }
  WIDEND_INLINE static double term(double weight, In x) { return weight * x; }
  WIDEND_INLINE static std::int32_t term(std::int32_t weight, In x) {
    return weight * (static_cast<std::int32_t>(x) >> 4) >> 16;
  }
  WIDEND_INLINE static float pixel(double sum) { return static_cast<float>(sum); }
  WIDEND_INLINE static std::uint8_t pixel(std::int32_t sum) {
    return static_cast<std::uint8_t>(sum > 4 * 255 ? 255 : (sum + 2) >> 2);
  }
};

// The same across rows whose pixels have 1 or 3 channels. A strip is of pixels, and `y` is its row.
template <class In, index_t kChannels>
struct WeighAcross : WeighStrip<In, float> {
  WIDEND_INLINE void operator()(const Strip& at) const {
    WeighStrip<In, float> pass = *this;
    pass.inner = kChannels;
    const In* const line = pass.in + at.y * pass.from * kChannels;
    float* target = pass.out + pass.written_at({.c = at.y, .y = at.x});
    for (index_t row = at.x; row < at.x + at.count; ++row, target += kChannels) {
      if (!pass.is_pair(row)) {
        pass.weigh({.c = at.y, .y = row}, kChannels);
        continue;
      }
      const double* const weights = pass.table.weights + row * pass.table.width;
      const In* const pair = line + pass.table.reads[row].first * kChannels;
      WIDEND_UNROLL
      for (index_t c = 0; c < kChannels; ++c)
        target[c] = static_cast<float>(weights[0] * pair[c] + weights[1] * pair[kChannels + c]);
    }
  }
};

// Resizes `axis`, in which alone the arrays differ.
void resample_axis(const Array& out, const Array& in, index_t axis, Filter kind, bool transposed,
                   bool fixed_point, Rounding rounding) {
  Device& device = device_of(out);
  const Shape three = in.shape().around(axis);
  const index_t from = three[1], to = out.shape()[axis];
  const AxisFilter filter{kind, transposed ? to : from, transposed ? from : to, fixed_point};
  const index_t width = transposed ? filter.most_readers() : filter.most_taps();
  in_batches(to, width + 2, [&](index_t first, index_t last) {
    const index_t rows = last - first;
    const Array reads = Array::uninitialized({rows, 2}, DType::int64, out.context());
    const Array weights = Array::uninitialized({rows, width}, DType::float64, out.context());
    const WeightTable table{first, width, reads.writable<Range>(), weights.writable<double>()};
    for_each_scalar(device, rows, ListReads{filter, transposed, table}, 256);
    for_each_scalar(device, weights.size(), ListWeights{{filter, transposed, table}}, 256);
    const AxisPass pass{table, from, to, three[2]};
    const Shape positions{1, three[0], rows, three[2]};
    const auto in_strips = [&]<class In, class Out>() {
      const WeighStrip<In, Out> job{pass, in.data<In>(), out.writable<Out>()};
      if constexpr (kIsFloat<Out>) {
        const Shape pixels{1, 1, three[0], rows};
        if (three[2] == 1)
          return for_each_strip<float>(device, pixels, width, WeighAcross<In, 1>{job});
        if (three[2] == 3)
          return for_each_strip<float>(device, pixels, 3 * width, WeighAcross<In, 3>{job});
      }
      for_each_strip<float>(device, positions, width, job);
    };
    if (out.dtype() == DType::float32 && in.dtype() == DType::float32) {
      in_strips.template operator()<float, float>();
    } else if (out.dtype() == DType::float32 && in.dtype() == DType::uint8) {
      in_strips.template operator()<std::uint8_t, float>();
    } else if (rounding == Rounding::fixed_linear) {
      in_strips.template operator()<float, std::uint8_t>();
    } else {
      for_each_position(
          device, positions, width,
          WeighElement{pass, Reader(in), Writer(out), rounding, PixelRange(out.dtype())});
    }
  });
}

void resample_images(const Array& out, const Array& in, Filter filter, bool transposed) {
  if (out.size() == 0) return;
  if (in.size() == 0) return device_of(out).zero(out);
  const Shape &from = in.shape(), &to = out.shape();
  const DType dtype = out.dtype();
  const index_t each = checked_add(from.slice(1).size(), to.slice(1).size());

  // Fixed point needs the width first, unless the image between the passes would then be huge.
  const bool averages = filter == Filter::nearest || filter == Filter::area;
  const bool fixed_point =
      dtype == DType::uint8 && !transposed && !averages && from[1] / 16 <= each / (to[2] * to[3]);
  const bool has_lobes = filter == Filter::cubic || filter == Filter::lanczos;
  const Rounding rounding = is_float(dtype) ? Rounding::none
                            : !fixed_point  ? Rounding::to_even
                            : has_lobes     ? Rounding::fixed
                                            : Rounding::fixed_linear;
  // A pass along the height runs in vectors, so it takes the larger image.
  const index_t axis = fixed_point || to[1] >= from[1] ? 2 : 1;
  const DType between =
      size_of(dtype) == 8 || dtype == DType::int32 ? DType::float64 : DType::float32;
  if (!fixed_point && (from[1] == to[1] || from[2] == to[2])) {
    return resample_axis(out, in, from[1] == to[1] ? 2 : 1, filter, transposed, false, rounding);
  }
  out.writable();
  in_batches(from[0], each, [&](index_t first, index_t last) {
    const Array part = in.rows(first, last);
    Shape shape = part.shape();
    shape[axis] = to[axis];
    const Array half = Array::uninitialized(shape, between, out.context());
    resample_axis(half, part, axis, filter, transposed, fixed_point, Rounding::none);
    resample_axis(out.rows(first, last), half, 3 - axis, filter, transposed, fixed_point, rounding);
  });
}

// Resampling and its transpose are each other's gradient.
struct ResampleLinearly {
  Shape shape, from, to;  // The result's own shape, and the two arrays' as images.
  Filter filter = Filter::linear;
  bool transposed = false;

  static void declare(Schema<ResampleLinearly>& op) {
    op.name("_resample").composed_gradient().input("data", "");
  }
  Spec infer(const Spec& data) const { return {shape, data.dtype}; }
  void forward(Device&, const Array& out, const Array& data) const {
    resample_images(out.reshaped(to), data.reshaped(from), filter, transposed);
  }
  Gradients gradient(const Backward& b) const {
    return {call(ResampleLinearly{b.spec(0).shape, to, from, filter, !transposed}, {b.dy})};
  }
};

}  // namespace

void resample(const Array& out, const Array& in, Filter filter) {
  resample_images(out, in, filter, false);
}

Array resample_gradient(const Array& dy, const Shape& shape, const Shape& images, index_t height,
                        index_t width, Filter filter) {
  const Shape resized{images[0], height, width, images[3]};
  return call(ResampleLinearly{shape, resized, images, filter, true}, {dy});
}

}  // namespace widend

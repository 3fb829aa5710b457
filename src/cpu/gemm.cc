// Matrix products of any size, as tiles small enough for a 32-bit BLAS.
#include <climits>

#include "cpu/blas.h"
#include "cpu/cpu_device.h"

namespace widend::cpu {
namespace {

// BLAS adds in the operands' precision; across steps of at most this depth we add in float64.
constexpr index_t kMaxDepth = 1 << 16;
constexpr index_t kMaxSide = 2048;

struct Range {
  index_t first;
  index_t count;
};

void convert_rows(DType to_dtype, std::byte* to, index_t to_stride, DType from_dtype,
                  const std::byte* from, index_t from_stride, index_t rows, index_t columns) {
  for (index_t row = 0; row < rows; ++row) {
    kernels().convert(to_dtype, to + row * to_stride * size_of(to_dtype), from_dtype,
                      from + row * from_stride * size_of(from_dtype), columns);
  }
}

class TiledProduct {
 public:
  TiledProduct(const Array& out, const Factor& a, const Factor& b)
      : a_(a),
        b_(b),
        out_(out.writable()),
        dtype_(out.dtype()),
        blas_dtype_(is_half(dtype_) ? DType::float32 : dtype_),
        m_(out.shape()[0]),
        n_(out.shape()[1]),
        k_(a.matrix.shape()[a.transposed ? 0 : 1]) {}

  void run() const {
    index_t down = ceil_div(m_, kMaxSide), across = ceil_div(n_, kMaxSide);
    const index_t threads = blas_.single_threaded() ? thread_count() : 1;
    // Split further while threads would idle and a tile is worth more than waking one.
    while (down * across < 4 * threads && down * across % threads != 0 &&
           m_ / down * (n_ / across) > greater(64, (1 << 20) / k_)) {
      ++(m_ / down >= n_ / across ? down : across);
    }
    const index_t height = ceil_div(m_, down), width = ceil_div(n_, across);
    down = ceil_div(m_, height);
    across = ceil_div(n_, width);
    parallel_for(
        down * across, blas_.single_threaded() ? 1 : down * across, [&](index_t tile, index_t end) {
          for (; tile < end; ++tile) {
            const index_t row = tile / across * height, column = tile % across * width;
            multiply({row, lesser(height, m_ - row)}, {column, lesser(width, n_ - column)});
          }
        });
  }

 private:
  bool blas_takes(index_t stride) const { return dtype_ == blas_dtype_ && stride <= INT_MAX; }

  // A block of a factor, in place if BLAS can read it there and else copied into `packed`.
  BlasSession::Matrix block(const Factor& factor, Range rows, Range columns, Array& packed) const {
    if (factor.transposed) std::swap(rows, columns);
    const index_t stride = factor.matrix.shape()[1];
    const std::byte* start =
        factor.matrix.data() + (rows.first * stride + columns.first) * size_of(dtype_);
    if (blas_takes(stride)) return {start, stride, factor.transposed};
    packed = scratch({rows.count, columns.count}, blas_dtype_);
    convert_rows(blas_dtype_, packed.writable(), columns.count, dtype_, start, stride, rows.count,
                 columns.count);
    return {packed.data(), columns.count, factor.transposed};
  }

  void multiply(Range rows, Range columns) const {
    const auto step = [&](Range depth, std::byte* to, index_t stride) {
      Array packed_a, packed_b;
      blas_.gemm(blas_dtype_, rows.count, columns.count, depth.count,
                 block(a_, rows, depth, packed_a), block(b_, depth, columns, packed_b), to, stride);
    };
    std::byte* target = out_ + (rows.first * n_ + columns.first) * size_of(dtype_);
    const index_t depth =
        std::clamp<index_t>((1 << 22) / greater(rows.count, columns.count), 4096, kMaxDepth);
    if (k_ <= depth && blas_takes(n_)) return step({0, k_}, target, n_);

    const Array part = scratch({rows.count, columns.count}, blas_dtype_);
    std::vector<double> total(part.size());
    for (index_t first = 0; first < k_; first += depth) {
      step({first, lesser(depth, k_ - first)}, part.writable(), columns.count);
      const auto add = [&](const auto* values) {
        for (index_t i = 0; i < part.size(); ++i) total[i] += values[i];
      };
      blas_dtype_ == DType::float32 ? add(part.data<float>()) : add(part.data<double>());
    }
    convert_rows(dtype_, target, n_, DType::float64, reinterpret_cast<std::byte*>(total.data()),
                 columns.count, rows.count, columns.count);
  }

  const BlasSession blas_;
  const Factor& a_;
  const Factor& b_;
  std::byte* const out_;
  const DType dtype_, blas_dtype_;
  const index_t m_, n_, k_;
};

}  // namespace

void CpuDevice::gemm(const Array& out, const Factor& a, const Factor& b) {
  if (a.matrix.size() == 0 || b.matrix.size() == 0) return zero(out);
  readable(a.matrix);
  readable(b.matrix);
  TiledProduct(out, a, b).run();
}

}  // namespace widend::cpu

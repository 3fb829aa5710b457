// Matrix products of any size. Those that our kernels do not take are cut into tiles small enough
// for a 32-bit BLAS.
#include <climits>

#include "device/cpu/blas.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/products.h"
#include "device/cpu/small_matrices.h"

namespace widend::cpu {
namespace {

// BLAS adds in the operands' precision; across steps of at most this depth we add in float64.
constexpr index_t kMaxDepth = 1 << 16;
constexpr index_t kMaxSide = 2048;

struct Range {
  index_t first;
  index_t count;
};

// A row-major matrix whose extents and row stride all fit in 32 bits.
struct Block {
  const void* data;
  index_t stride;
  const char* operation;
};

void convert_rows(DType to_dtype, std::byte* to, index_t to_stride, DType from_dtype,
                  const std::byte* from, index_t from_stride, index_t rows, index_t columns) {
  if (to_stride == columns && from_stride == columns) columns *= std::exchange(rows, 1);
  for (index_t row = 0; row < rows; ++row) {
    kernels().convert(to_dtype, to + row * to_stride * size_of(to_dtype), from_dtype,
                      from + row * from_stride * size_of(from_dtype), columns);
  }
}

class TiledProduct {
 public:
  TiledProduct(const Array& out, const MatrixOperand& a, const MatrixOperand& b, double alpha)
      : alpha_(alpha),
        a_(a),
        b_(b),
        out_(out.writable()),
        dtype_(out.dtype()),
        blas_dtype_(is_half(dtype_) ? DType::float32 : dtype_),
        gemm_(blas_, blas_dtype_, "gemm"),
        count_(out.shape()[0]),
        m_(out.shape()[1]),
        n_(out.shape()[2]),
        k_(a.matrix.shape()[a.transposed ? 1 : 2]) {}

  void run() const {
    index_t down = ceil_div(m_, kMaxSide), across = ceil_div(n_, kMaxSide);
    const index_t threads = blas_.allows_parallel_calls() ? thread_count() : 1;
    // Split further while threads would idle and a tile is worth more than waking one.
    while (count_ * down * across < 4 * threads && count_ * down * across % threads != 0 &&
           m_ / down * (n_ / across) > max(64, (1 << 20) / k_)) {
      ++(m_ / down >= n_ / across ? down : across);
    }
    const index_t height = ceil_div(m_, down), width = ceil_div(n_, across);
    down = ceil_div(m_, height);
    across = ceil_div(n_, width);
    const index_t tiles = down * across, tasks = count_ * tiles;
    const index_t grain = ceil_div(1 << 20, max(height * width * min(k_, 1 << 20), 1024));
    parallel_for(
        tasks, blas_.allows_parallel_calls() ? grain : tasks, [&](index_t task, index_t end) {
          Rooms rooms;
          for (; task < end; ++task) {
            const index_t row = task % tiles / across * height, column = task % across * width;
            multiply(task / tiles, {row, min(height, m_ - row)}, {column, min(width, n_ - column)},
                     rooms);
          }
        });
  }

 private:
  // Scratch space, which one tile leaves to the next.
  struct Rooms {
    Array a, b, out;
  };

  std::byte* make_room(Array& room, index_t elements) const {
    if (!room || room.size() < elements) room = scratch({elements}, blas_dtype_);
    return room.writable();
  }

  bool blas_takes(index_t stride) const { return dtype_ == blas_dtype_ && stride <= INT_MAX; }

  // A block of a factor, in place if BLAS can read it there and else copied into `packed`.
  Block block(const MatrixOperand& factor, index_t matrix, Range rows, Range columns,
              Array& packed) const {
    if (factor.transposed) std::swap(rows, columns);
    const char* operation = factor.transposed ? "T" : "N";
    const index_t row = matrix * factor.matrix.shape()[1] + rows.first;
    const index_t stride = factor.matrix.shape()[2];
    const std::byte* start =
        factor.matrix.data() + (row * stride + columns.first) * size_of(dtype_);
    if (blas_takes(stride)) return {start, stride, operation};
    convert_rows(blas_dtype_, make_room(packed, rows.count * columns.count), columns.count, dtype_,
                 start, stride, rows.count, columns.count);
    return {packed.data(), columns.count, operation};
  }

  void multiply(index_t matrix, Range rows, Range columns, Rooms& rooms) const {
    const auto step = [&](Range depth, std::byte* to, index_t stride) {
      const Block a = block(a_, matrix, rows, depth, rooms.a);
      const Block b = block(b_, matrix, depth, columns, rooms.b);
      // BLAS is column-major, so it is asked for the transpose: b^T a^T.
      gemm_(b.operation, a.operation, columns.count, rows.count, depth.count,
            alpha_.as(blas_dtype_), b.data, b.stride, a.data, a.stride, blas_number(blas_dtype_, 0),
            to, stride);
    };
    std::byte* target = out_ + ((matrix * m_ + rows.first) * n_ + columns.first) * size_of(dtype_);
    const index_t depth =
        std::clamp<index_t>((1 << 22) / max(rows.count, columns.count), 4096, kMaxDepth);
    if (k_ <= depth && blas_takes(n_)) return step({0, k_}, target, n_);

    const index_t size = rows.count * columns.count;
    std::byte* part = make_room(rooms.out, size);
    if (k_ <= depth) {
      step({0, k_}, part, columns.count);
      return convert_rows(dtype_, target, n_, blas_dtype_, part, columns.count, rows.count,
                          columns.count);
    }
    std::vector<double> total(size);
    for (index_t first = 0; first < k_; first += depth) {
      step({first, min(depth, k_ - first)}, part, columns.count);
      const auto add = [&](const auto* values) {
        for (index_t i = 0; i < size; ++i) total[i] += values[i];
      };
      blas_dtype_ == DType::float32 ? add(rooms.out.data<float>()) : add(rooms.out.data<double>());
    }
    convert_rows(dtype_, target, n_, DType::float64, reinterpret_cast<std::byte*>(total.data()),
                 columns.count, rows.count, columns.count);
  }

  const BlasSession blas_;
  const BlasNumber alpha_;
  const MatrixOperand& a_;
  const MatrixOperand& b_;
  std::byte* const out_;
  const DType dtype_, blas_dtype_;
  const Routine gemm_;
  const index_t count_, m_, n_, k_;
};

// Many small 16-bit matrices are widened a few at a time. Calls of BLAS would wait for one another.
bool multiply_widened(Device& device, const Array& out, const MatrixOperand& a,
                      const MatrixOperand& b, double alpha) {
  const index_t count = out.shape()[0];
  const index_t each = out.size() / count + a.matrix.size() / count + b.matrix.size() / count;
  if (!is_half(out.dtype()) || count < 16 || each > 1 << 15) return false;
  out.writable();
  const index_t step = (1 << 19) * thread_count() / each;
  for (index_t first = 0; first < count; first += step) {
    const auto part = [&](const Array& x) { return x.rows(first, min(count, first + step)); };
    const auto widened = [&](const MatrixOperand& x) {
      const Array wide = scratch(part(x.matrix).shape(), DType::float32);
      return device.convert(wide, part(x.matrix)), MatrixOperand{wide, x.transposed};
    };
    const Array products = scratch(part(out).shape(), DType::float32);
    device.gemm(products, widened(a), widened(b), alpha);
    device.convert(part(out), products);
  }
  return true;
}

template <class T>
void scale_product(const Array& out, double alpha) {
  T* const values = out.writable<T>();
  parallel_for(out.size(), grain_for(2 * sizeof(T)), [&](index_t first, index_t last) {
    const auto factor = static_cast<T>(alpha);
    for (index_t i = first; i < last; ++i) values[i] *= factor;
  });
}

}  // namespace

void CpuDevice::gemm(const Array& out, const MatrixOperand& a, const MatrixOperand& b,
                     double alpha) {
  if (a.matrix.size() == 0 || b.matrix.size() == 0) return zero(out);
  readable(a.matrix);
  readable(b.matrix);
  // Our kernels do not scale.
  if (alpha != 1 && !is_half(out.dtype())) {
    gemm(out, a, b, 1);
    return (out.dtype() == DType::float32 ? scale_product<float> : scale_product<double>)(out,
                                                                                          alpha);
  }
  if (alpha == 1 && (multiply_small(out, a, b) || multiply_floats(out, a, b))) return;
  if (!multiply_widened(*this, out, a, b, alpha)) TiledProduct(out, a, b, alpha).run();
}

}  // namespace widend::cpu

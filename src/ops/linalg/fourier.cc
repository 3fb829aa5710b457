// Fourier transforms along the last axis. A complex number is two neighbouring elements.
#include "ops/common/matrices.h"

namespace widend {
namespace {

template <bool kInverse>
struct Fourier {
  index_t compute_size = 128;

  static void declare(Schema<Fourier>& op) {
    op.name(kInverse ? "contrib.ifft" : "contrib.fft").composed_gradient();
    op.doc(kInverse
               ? "The real part of the inverse FFT along the last axis, without the factor 1 / n."
               : "The FFT of real data along the last axis, with real and imaginary parts "
                 "interleaved.");
    op.input("data",
             kInverse
                 ? "The spectrum, with real and imaginary parts interleaved along the last axis."
                 : "The real signals, along the last axis.");
    op.param("compute_size", &Fourier::compute_size,
             "Ignored; accepted for compatibility with MXNet.");
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    Shape shape = data.shape;
    index_t& last = shape[shape.normalize_axis(-1)];
    if (kInverse && last % 2 != 0) {
      fail(ErrorKind::value, "`data` has shape ", shape,
           ", but its last axis must be even, to hold pairs of real and imaginary parts");
    }
    last = kInverse ? last / 2 : checked_mul(last, 2);
    return {shape, data.dtype};
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (out.size() == 0) return;
    out.writable();
    const Array &reals = kInverse ? out : data, &pairs = kInverse ? data : out;
    const index_t length = reals.shape()[reals.shape().rank() - 1], rows = reals.size() / length;
    const DType working = working_dtype(out.dtype());
    in_batches(rows, 2 * length, [&](index_t first, index_t last) {
      const Shape count{(last - first) * length};
      const Array real = reals.view(first * length, count);
      const Array complex = pairs.view(2 * first * length, {last - first, length, 2});
      if constexpr (kInverse) {
        const Array work = copy_of(complex, working);
        device.fft(work, true);
        device.copy_strided(real, {0, count, {1}}, astype(work, out.dtype()), {0, count, {2}});
      } else {
        device.zero(complex);
        device.copy_strided(complex, {0, count, {2}}, real, {0, count, {1}});
        in_working_dtype(complex, [&](const Array& work) { device.fft(work, false); });
      }
    });
  }
  Gradients gradient(const Backward& b) const { return {call(Fourier<!kInverse>(), {b.dy})}; }
};

}  // namespace

WIDEND_REGISTER(Fourier<false>, Fourier<true>);

}  // namespace widend

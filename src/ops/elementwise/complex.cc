// The parts of complex numbers. A complex array's gradient is that of its real parts, plus i times
// that of its imaginary parts.
#include "ops/common/elementwise.h"
#include "ops/math/real_math.h"

namespace widend {
namespace {

template <bool kImaginary>
struct Part {
  static void declare(Schema<Part>& op) {
    op.name(kImaginary ? "imag" : "real").takes_complex().composed_gradient();
    op.doc(kImaginary ? "The imaginary parts, in the real dtype of the same precision."
                      : "The real parts, in the real dtype of the same precision.");
    op.input("data", "The input array, complex or real.");
  }
  Spec infer(const Spec& data) const { return {data.shape, part_dtype(data.dtype)}; }
  void forward(Device& device, const Array& out, const Array& data) const {
    if (!is_complex(data.dtype())) return kImaginary ? device.zero(out) : assign(out, data);
    device.copy_strided(out, {0, {out.size()}, {1}}, as_reals(data),
                        {kImaginary, {out.size()}, {2}});
  }
  Gradients gradient(const Backward& b) const {
    const DType dtype = b.spec(0).dtype;
    if (!kImaginary) return {astype(b.dy, dtype)};
    if (!is_complex(dtype)) return {};
    Complex<double> i{0, 1};
    const Array unit =
        copy_to(copy_of(Array::borrow(&i, {}, DType::complex128), dtype), b.context(0));
    return {astype(b.dy, dtype) * unit};
  }
};

struct Conjugate {
  static void declare(Schema<Conjugate>& op) {
    op.name("conj").takes_complex().method().elementwise().composed_gradient();
    op.doc("The complex conjugate; of a real array, a copy.").input("data", "The input array.");
  }
  template <class T>
  WIDEND_INLINE Complex<T> operator()(Complex<T> x) const {
    return {x.re, -x.im};
  }
  Spec infer(const Spec& data) const { return {data.shape, data.dtype}; }
  void forward(Device&, const Array& out, const Array& data) const {
    is_complex(data.dtype()) ? map_complex(*this, out, data) : assign(out, data);
  }
  Gradients gradient(const Backward& b) const { return {conjugate(b.dy)}; }
};

template <class T>
struct Modulus {
  T* out;
  const Complex<T>* in;

  WIDEND_INLINE void operator()(index_t i) const {
    const double re = in[i].re, im = in[i].im;
    if constexpr (sizeof(T) == 8) {
      out[i] = math::hypot(re, im);
    } else {
      const bool infinite = std::isinf(in[i].re) | std::isinf(in[i].im);
      out[i] = static_cast<T>(infinite ? HUGE_VAL : std::sqrt(re * re + im * im));
    }
  }
};

}  // namespace

WIDEND_REGISTER(Part<false>, Part<true>, Conjugate);

Array conjugate(const Array& array) {
  return is_complex(array.dtype()) ? call(Conjugate(), {array}) : array;
}

void modulus_into(const Array& out, const Array& data) {
  with_real(out.dtype(), [&]<class T>() {
    for_each(device_of(out), out.size(), Modulus<T>{out.writable<T>(), data.data<Complex<T>>()});
  });
}

}  // namespace widend

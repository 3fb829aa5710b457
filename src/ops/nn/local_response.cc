// Local response normalisation (Krizhevsky et al., 2012).
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/nn/for_each_position.h"

namespace widend {
namespace {

struct LrnParams {
  double alpha = 1e-4, beta = 0.75, knorm = 2;
  index_t nsize = 1;
};

// With `dy`, it gives the gradient.
template <class T>
struct LrnKernel : LrnParams {
  const T *x, *dy;
  T* out;
  index_t channels, plane;

  using Real = Compute<T>;

  WIDEND_INLINE Range near(index_t channel) const {
    return {max(channel - nsize / 2, 0), min(channel + nsize / 2 + 1, channels)};
  }
  // What is raised to the power, and the factor that this gives, in one channel of a strip.
  WIDEND_INLINE void damp(const Strip& at, index_t channel, Real* bases, Real* factors) const {
    for (index_t k = 0; k < at.count; ++k) bases[k] = 0;
    for (index_t c = near(channel).first; c < near(channel).last; ++c) {
      const T* own = x + at.flat + (c - at.c) * plane;
      for (index_t k = 0; k < at.count; ++k) bases[k] += cast<Real>(own[k]) * cast<Real>(own[k]);
    }
    const auto weight = static_cast<Real>(alpha / static_cast<double>(nsize));
    for (index_t k = 0; k < at.count; ++k) bases[k] = static_cast<Real>(knorm) + weight * bases[k];
    if (beta == 0.75) {
      for (index_t k = 0; k < at.count; ++k)
        factors[k] = 1 / (std::sqrt(bases[k]) * std::sqrt(std::sqrt(bases[k])));
    } else {
      for (index_t k = 0; k < at.count; ++k)
        factors[k] = std::pow(bases[k], static_cast<Real>(-beta));
    }
  }
  WIDEND_INLINE void operator()(const Strip& at) const {
    Real bases[Strip::kLongest], factors[Strip::kLongest], results[Strip::kLongest];
    damp(at, at.c, bases, factors);
    const T* scaled = (dy ? dy : x) + at.flat;
    for (index_t k = 0; k < at.count; ++k) results[k] = cast<Real>(scaled[k]) * factors[k];
    const auto weight = static_cast<Real>(2 * beta * alpha / static_cast<double>(nsize));
    for (index_t c = near(at.c).first; dy && c < near(at.c).last; ++c) {
      damp(at, c, bases, factors);
      for (index_t k = 0, j = at.flat + (c - at.c) * plane; k < at.count; ++k, ++j) {
        const Real pull = cast<Real>(dy[j]) * (cast<Real>(x[j]) * factors[k] / bases[k]);
        results[k] -= weight * cast<Real>(x[at.flat + k]) * pull;
      }
    }
    for (index_t k = 0; k < at.count; ++k) out[at.flat + k] = cast<T>(results[k]);
  }
};

struct LocalResponse : LrnParams {
  static void declare(Schema<LocalResponse>& op) {
    op.name("LRN").doc(
        "Local response normalisation: x / (knorm + alpha / nsize * s)^beta, where s sums the "
        "squares over `nsize` neighbouring channels.");
    op.input("data", "The array, with channels along axis 1.").kept();
    op.param("alpha", &LocalResponse::alpha, "The scale of the sum of squares.");
    op.param("beta", &LocalResponse::beta, "The exponent of the denominator.");
    op.param("knorm", &LocalResponse::knorm, "The additive constant in the denominator.");
    op.param("nsize", &LocalResponse::nsize,
             "The number of neighbouring channels in the sum, which must be odd.")
        .required();
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 2);
    if (nsize % 2 != 1) fail(ErrorKind::value, "`nsize` must be odd and positive, not ", nsize);
    return data;
  }
  void run(const Array& out, const Array& x, const Array& dy) const {
    const Shape three = x.shape().around(1);
    const index_t near = min(min(nsize, three[1]), 1 << 16);
    with_type_among<Types::floats>(x.dtype(), [&]<class T>() {
      const LrnKernel<T> job{*this,    x.data<T>(), dy ? dy.data<T>() : nullptr, out.writable<T>(),
                             three[1], three[2]};
      for_each_strip<T>(device_of(x), {three[0], three[1], 1, three[2]}, near * (dy ? near : 1),
                        job);
    });
  }
  void forward(Device&, const Array& out, const Array& data) const { run(out, data, {}); }
  Gradients gradient(const Backward& b) const {
    const Array dx = empty_like(b.dy, b.dy.shape());
    run(dx, b.input(0), b.dy);
    return {dx};
  }
};

}  // namespace

WIDEND_REGISTER(LocalResponse);

}  // namespace widend

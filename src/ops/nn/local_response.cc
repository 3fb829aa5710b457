// Local response normalisation (Krizhevsky et al., 2012).
#include <cmath>

#include "ops/checks.h"
#include "ops/nn/places.h"
#include "ops/ops.h"

namespace widend {
namespace {

struct Settings {
  double alpha = 1e-4, beta = 0.75, knorm = 2;
  index_t nsize = 1;
};

// With `dy`, it gives the gradient.
template <class T>
struct Respond : Settings {
  const T *x, *dy;
  T* out;
  index_t channels, plane;

  // Sums term(flat position, channel) over the channels near that of element i.
  template <class Term>
  WIDEND_INLINE double nearby(index_t i, index_t channel, const Term& term) const {
    double sum = 0;
    for (index_t c = greater(channel - nsize / 2, 0); c < lesser(channel + nsize / 2 + 1, channels);
         ++c)
      sum += term(i + (c - channel) * plane, c);
    return sum * (alpha / static_cast<double>(nsize));
  }
  WIDEND_INLINE double base(index_t i, index_t channel) const {
    return knorm + nearby(i, channel, [&](index_t j, index_t) {
             return cast<double>(x[j]) * cast<double>(x[j]);
           });
  }
  WIDEND_INLINE double damping(double base) const {
    return beta == 0.75 ? 1 / std::sqrt(base * std::sqrt(base)) : std::pow(base, -beta);
  }
  WIDEND_INLINE void operator()(const Place& at) const {
    const double value = cast<double>(x[at.flat]), own = damping(base(at.flat, at.c));
    const auto pull = [&](index_t j, index_t c) {
      const double other = base(j, c);
      return cast<double>(dy[j]) * cast<double>(x[j]) * damping(other) / other;
    };
    out[at.flat] = cast<T>(dy ? cast<double>(dy[at.flat]) * own -
                                    2 * beta * value * nearby(at.flat, at.c, pull)
                              : value * own);
  }
};

struct LocalResponse : Settings {
  static void declare(Schema<LocalResponse>& op) {
    op.name("LRN").doc(
        "x / (knorm + alpha / nsize * s)^beta, where s sums the squares in the nearest channels.");
    op.input("data", "The array, with channels along axis 1.").kept();
    op.param("alpha", &LocalResponse::alpha, "The weight of the squares.");
    op.param("beta", &LocalResponse::beta, "The power.");
    op.param("knorm", &LocalResponse::knorm, "The constant.");
    op.param("nsize", &LocalResponse::nsize, "How many channels are summed: an odd number.")
        .required();
  }
  Spec infer(const Array& data) const {
    require_dtype(Types::floats, data.dtype(), "data");
    require_rank(data, "data", 2);
    if (nsize % 2 != 1) fail(ErrorKind::value, "`nsize` must be odd and positive, not ", nsize);
    return data.spec();
  }
  void run(const Array& out, const Array& x, const Array& dy) const {
    const Shape three = x.shape().around(1);
    const index_t near = lesser(lesser(nsize, three[1]), 1 << 16);
    with_type_among<Types::floats>(x.dtype(), [&]<class T>() {
      const Respond<T> job{*this,    x.data<T>(), dy ? dy.data<T>() : nullptr, out.writable<T>(),
                           three[1], three[2]};
      for_each_place(device_of(x), {three[0], three[1], 1, three[2]}, 4 * near * (dy ? near : 1),
                     job);
    });
  }
  void forward(Device&, const Array& out, const Array& data) const { run(out, data, {}); }
  Gradients gradient(const Backward& b) const {
    const Array dx = blank_like(b.dy, b.dy.shape());
    run(dx, b.input(0), b.dy);
    return {dx};
  }
};

}  // namespace

WIDEND_REGISTER(LocalResponse);

}  // namespace widend

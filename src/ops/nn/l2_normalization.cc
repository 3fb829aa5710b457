// Scaling groups of elements to unit length.
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/nn/lines.h"

namespace widend {
namespace {

// With dy as a second input, it gives the gradient.
template <bool kBackward>
struct UnitLine {
  double eps;

  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void operator()(Line& line, index_t) const {
    plain(line);
  }
  WIDEND_FOR_ANY_LINE
  template <class Line>
  WIDEND_INLINE void plain(Line& line) const {
    using T = typename Line::Real;
    const double root = std::sqrt(line.sum([](T x, auto...) { return double{x} * x; }) + eps);
    const auto length = static_cast<T>(root);
    if constexpr (kBackward) {
      const auto along = static_cast<T>(line.sum([](T x, T dy) { return double{x} * dy; }) / root);
      line.write([=](T x, T dy) { return (dy - x / length * along) / length; });
    } else {
      line.write([=](T x) { return x / length; });
    }
  }
};

struct L2Normalization {
  double eps = 1e-10;
  enum class Mode { instance, channel, spatial } mode = Mode::instance;

  static void declare(Schema<L2Normalization>& op) {
    op.name("L2Normalization").doc("Scales to unit L2 norm: x / sqrt(sum(x^2) + eps).");
    op.input("data", "The array, with samples along axis 0 and channels along axis 1.").kept();
    op.param("eps", &L2Normalization::eps,
             "A small constant added to the sum of squares, for numerical stability.");
    op.param("mode", &L2Normalization::mode,
             "What the norm spans: each whole sample, the channels at each position, or the "
             "positions in each channel.",
             {"instance", "channel", "spatial"});
  }
  Lines lines(const Shape& shape) const {
    return mode == Mode::channel ? Lines::along(shape, 1)
                                 : Lines::from(shape, mode == Mode::spatial ? 2 : 1);
  }
  Spec infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    require_rank(data, "data", 1 + static_cast<index_t>(mode));
    return data;
  }
  void forward(Device&, const Array& out, const Array& data) const {
    if (out.size() > 0) map_plain_lines(UnitLine<false>{eps}, lines(data.shape()), out, {data});
  }
  Gradients gradient(const Backward& b) const {
    const Array dx = empty_like(b.dy, b.dy.shape());
    if (dx.size() > 0)
      map_plain_lines(UnitLine<true>{eps}, lines(dx.shape()), dx, {b.input(0), b.dy});
    return {dx};
  }
};

}  // namespace

WIDEND_REGISTER(L2Normalization);

}  // namespace widend

// Functions of one array that are exact for integers.
#include "ops/common/elementwise.h"

namespace widend {
namespace {

struct Negative : Unary<Negative> {
  static void declare(Schema<Negative>& op) {
    describe(op, "negative", "The negation -x of each element.", kSparse).takes_complex();
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return negate(x);
  }
  void forward(Device& device, const Array& out, const Array& data) const {
    is_complex(data.dtype()) ? map_complex(*this, out, data) : Unary::forward(device, out, data);
  }
  Gradients gradient(const Backward& b) const { return {-b.dy}; }
};

struct Abs : Unary<Abs> {
  static void declare(Schema<Abs>& op) {
    describe(op, "abs",
             "The absolute value of each element. For a complex array it is the real modulus.",
             kMethod | kSparse)
        .takes_complex();
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    if constexpr (std::is_floating_point_v<T>) return std::fabs(x);
    return x > 0 ? x : negate(x);
  }
  template <class T>
  WIDEND_INLINE static T derivative(T x) {
    return subtract(T(x > 0), T(T(0) > x));
  }
  Spec infer(const Spec& data) const { return {Unary::infer(data).shape, part_dtype(data.dtype)}; }
  void forward(Device& device, const Array& out, const Array& data) const {
    is_complex(data.dtype()) ? modulus_into(out, data) : Unary::forward(device, out, data);
  }
  Gradients gradient(const Backward& b) const {
    if (!is_complex(b.spec(0).dtype)) return Unary::gradient(b);
    const Array x = b.input(0), size = call(Abs(), {x});
    return {astype(b.dy, x.dtype()) * (x / astype(size + call("logical_not", {size}), x.dtype()))};
  }
};

struct Square : Unary<Square> {
  static void declare(Schema<Square>& op) {
    describe(op, "square", "The square of each element.", kMethod | kSparse);
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return multiply(x, x);
  }
  template <class T>
  WIDEND_INLINE static T derivative(T x) {
    return add(x, x);
  }
  static Array derivative_array(const Array& x) { return x + x; }
};

struct Relu : Unary<Relu> {
  static void declare(Schema<Relu>& op) {
    describe(op, "relu", "The rectified linear unit, max(x, 0). NaN stays NaN.", kMethod | kSparse);
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return x <= 0 ? T(0) : x;
  }
  template <class T>
  WIDEND_INLINE static T derivative(T x) {
    return x > 0 ? T(1) : T(0);
  }
};

struct Sign : Unary<Sign> {
  static void declare(Schema<Sign>& op) {
    describe(op, "sign", "The sign of each element: -1, 0 or 1. NaN gives 0.", kMethod | kSparse);
  }
  template <class T>
  WIDEND_INLINE T operator()(T x) const {
    return Abs::derivative(x);
  }
};

struct Clip : Unary<Clip> {
  // Each bound as a real number and as an integer, so that it is exact for any dtype.
  struct Bounds {
    double low, high;
    index_t whole_low, whole_high;

    template <class T>
    WIDEND_INLINE static T as(double real, index_t whole) {
      if constexpr (std::is_floating_point_v<T>) {
        return static_cast<T>(real);
      } else {
        constexpr index_t kLowest = std::numeric_limits<T>::min(),
                          kHighest = std::numeric_limits<T>::max();
        return static_cast<T>(min(max(whole, kLowest), kHighest));
      }
    }
    template <class T>
    WIDEND_INLINE T operator()(T x) const {
      const T lowest = as<T>(low, whole_low), highest = as<T>(high, whole_high);
      return x > highest ? highest : x < lowest ? lowest : x;
    }
    template <class T>
    WIDEND_INLINE T operator()(T dy, T x) const {
      return (*this)(x) == x ? dy : T(0);
    }
  };

  Scalar a_min, a_max;

  static void declare(Schema<Clip>& op) {
    describe(op, "clip",
             "Clamps each element to [a_min, a_max]. NaN stays NaN. Integers give floats if a "
             "bound has a fractional part.",
             kMethod | kSparse)
        .kept();
    op.param("a_min", &Clip::a_min, "The lower bound.").required();
    op.param("a_max", &Clip::a_max, "The upper bound.").required();
  }
  Bounds bounds() const {
    // A bound that is NaN holds nothing back.
    const double low = a_min.as<double>(), high = a_max.as<double>();
    return {low, high, low == low ? a_min.as<index_t>() : INT64_MIN,
            high == high ? a_max.as<index_t>() : INT64_MAX};
  }
  Spec infer(const Spec& data) const {
    Spec spec = Unary::infer(data);
    if (!is_integer_or_bool(spec.dtype)) return spec;
    const auto has_fraction = [](double bound) {
      return std::isfinite(bound) && bound != std::trunc(bound);
    };
    const double low = a_min.as<double>(), high = a_max.as<double>();
    if (has_fraction(low) || has_fraction(high))
      return {spec.shape, result_dtype(Promotion::real, data)};
    // A bound beyond the dtype's far end would be every result.
    if (low > 0) require_held(spec.dtype, a_min, "`a_min`, which is");
    if (high < 0) require_held(spec.dtype, a_max, "`a_max`, which is");
    return spec;
  }
  void forward(Device&, const Array& out, const Array& data) const {
    map<Types::numbers>(bounds(), out, data);
  }
  Gradients gradient(const Backward& b) const {
    const Array x = b.input(0);
    if (!is_recording()) return {mapped(bounds(), b.dy, x)};
    return {b.dy * mapped(bounds(), call("ones_like", {b.dy.detached()}), x)};
  }
};

// Integers stay as they are.
template <class Op>
struct Rounding : Unary<Op> {
  void forward(Device&, const Array& out, const Array& data) const {
    is_integer_or_bool(data.dtype()) ? assign(out, data) : map<Types::floats>(Op(), out, data);
  }
};

#define WIDEND_ROUNDING(Name, text, doc, rounded)                                         \
  struct Name : Rounding<Name> {                                                          \
    static void declare(Schema<Name>& op) { describe(op, text, doc, kMethod | kSparse); } \
    template <class T>                                                                    \
    WIDEND_INLINE T operator()(T x) const {                                               \
      return rounded;                                                                     \
    }                                                                                     \
  }

WIDEND_ROUNDING(Floor, "floor", "Rounds each element down to an integer.", std::floor(x));
WIDEND_ROUNDING(Ceil, "ceil", "Rounds each element up to an integer.", std::ceil(x));
WIDEND_ROUNDING(Trunc, "trunc", "Rounds each element towards zero.", std::trunc(x));
WIDEND_ROUNDING(Fix, "fix", "Rounds each element towards zero, as `trunc` does.", std::trunc(x));
WIDEND_ROUNDING(Round, "round",
                "Rounds each element to the nearest integer, with ties away from zero.",
                std::copysign(std::fabs(std::trunc(x)) +
                                  (std::fabs(x - std::trunc(x)) >= T(0.5) ? T(1) : T(0)),
                              x));
WIDEND_ROUNDING(Rint, "rint", "Rounds each element to the nearest integer, with ties downwards.",
                x - std::floor(x) == T(0.5) && std::ceil(x) - x == T(0.5) ? std::floor(x)
                                                                          : std::rint(x));

}  // namespace

WIDEND_REGISTER(Negative, Abs, Square, Relu, Sign, Clip, Floor, Ceil, Trunc, Fix, Round, Rint);

Array operator-(const Array& a) { return call(Negative(), {a}); }

}  // namespace widend

// Samplers. Element i of a result always comes from the same position in the stream.
#include "ops/common/creation_params.h"
#include "ops/common/ops.h"
#include "ops/random/box_muller.h"
#include "ops/random/random_blocks.h"

namespace widend {
namespace {

// `Sampler` turns one block into Sampler::kCount values.
template <class T, class Sampler>
struct DrawBlocks {
  static constexpr bool kHeavy = sizeof(T) >= 4;

  Sampler sampler;
  T* values;

  WIDEND_INLINE void operator()(index_t i, const RandomBlock& block) const {
    sampler(block, values + i * Sampler::kCount);
  }
};

// The first few values of one block.
template <class T, class Sampler>
struct DrawRest : DrawBlocks<T, Sampler> {
  RandomStream stream;
  index_t block;

  WIDEND_INLINE void operator()(index_t i) const {
    T drawn[Sampler::kCount];
    this->sampler(stream[block], drawn);
    this->values[block * Sampler::kCount + i] = drawn[i];
  }
};

template <class T, class Sampler>
void fill_random(Device& device, const Array& out, Sampler sampler) {
  T* values = out.writable<T>();
  const index_t whole = out.size() / Sampler::kCount, rest = out.size() % Sampler::kCount;
  const RandomStream stream = reserve_random(whole + (rest > 0));
  const DrawBlocks<T, Sampler> draw{sampler, values};
  for_each_block(device, whole, stream, draw);
  if constexpr (Sampler::kCount > 1)
    for_each_scalar(device, rest, DrawRest<T, Sampler>{draw, stream, whole});
}

// The value of T next to `x`, upwards or downwards.
template <class T>
T next_value(T x, bool up) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>>;
  if (cast<double>(x) == 0) x = cast<T>(up ? 0.0 : -0.0);
  const bool away = up != std::signbit(cast<double>(x));
  return bits_as<T>(static_cast<Bits>(bits_as<Bits>(x) + (away ? 1 : -1)));
}

template <class T>
struct UniformSampler {
  using Real = Compute<T>;
  static constexpr index_t kCount = 16 / sizeof(Real);

  // The range is kept as its half, which cannot overflow.
  Real low, half_range, least, greatest;

  UniformSampler(double from, double to)
      : low(cast<Real>(from)), half_range(cast<Real>(to / 2 - from / 2)) {
    // Rounding to T must not carry a draw outside [from, to), if T has any value in there.
    T first = cast<T>(from), last = cast<T>(to);
    if (cast<double>(first) < from) first = next_value(first, true);
    if (cast<double>(last) >= to) last = next_value(last, false);
    least = cast<Real>(first);
    greatest = cast<Real>(last);
    if (least > greatest) least = greatest = low;
  }

  WIDEND_INLINE void operator()(const RandomBlock& block, T* out) const {
    WIDEND_UNROLL
    for (int i = 0; i < kCount; ++i) {
      Real unit;
      if constexpr (kCount == 2) {
        unit = static_cast<Real>(static_cast<index_t>(block.pair(i) >> 11)) * 0x1p-53;
      } else {
        unit = static_cast<Real>(static_cast<std::int32_t>(block.word[i] >> 8)) * 0x1p-24f;
      }
      const Real value = low + unit * half_range + unit * half_range;
      const Real raised = value < least ? least : value;
      out[i] = cast<T>(raised > greatest ? greatest : raised);
    }
  }
};

struct RandomUniform : CreationParams {
  double low = 0, high = 1;

  static std::string name() { return "uniform"; }
  template <class Op>
  static void declare_parameters(Schema<Op>& op) {
    op.param("low", &RandomUniform::low, "The lower bound of the range, inclusive.");
    op.param("high", &RandomUniform::high, "The upper bound of the range, exclusive.");
  }
  static void declare(Schema<RandomUniform>& op) {
    op.name("random_uniform", "uniform")
        .doc("Draws from the uniform distribution on [low, high), float32 by default.");
    declare_parameters(op);
    declare_output(op);
  }
  Spec infer(Specs, const Spec* out) const {
    const Spec spec = output(out);
    require_dtype(Types::floats, spec.dtype, "dtype");
    const bool finite = std::isfinite(low) && std::isfinite(high);
    if (!(finite && low <= high && can_hold(spec.dtype, low) && can_hold(spec.dtype, high))) {
      fail(ErrorKind::value, "`low` (", low, ") and `high` (", high, ") must be finite in ",
           spec.dtype, ", with low <= high");
    }
    return spec;
  }
  void forward(Device& device, const Array& out) const {
    with_type_among<Types::floats>(
        out.dtype(), [&]<class T>() { fill_random<T>(device, out, UniformSampler<T>(low, high)); });
  }
};

template <class T>
struct NormalSampler {
  using Real = Compute<T>;
  static constexpr index_t kCount = 16 / sizeof(Real);

  Real loc, scale;

  WIDEND_INLINE void operator()(const RandomBlock& block, T* out) const {
    if constexpr (kCount == 2) {
      put(box_muller(block.pair(0), block.pair(1)), out);
    } else {
      put(box_muller(block.word[0], block.word[1]), out);
      put(box_muller(block.word[2], block.word[3]), out + 2);
    }
  }
  WIDEND_INLINE void put(NormalPair<Real> pair, T* out) const {
    out[0] = cast<T>(loc + scale * pair.first);
    out[1] = cast<T>(loc + scale * pair.second);
  }
};

struct RandomNormal : CreationParams {
  double loc = 0, scale = 1;

  static std::string name() { return "normal"; }
  template <class Op>
  static void declare_parameters(Schema<Op>& op) {
    op.param("loc", &RandomNormal::loc, "The mean of the distribution.");
    op.param("scale", &RandomNormal::scale, "The standard deviation.");
  }
  static void declare(Schema<RandomNormal>& op) {
    op.name("random_normal", "normal").doc("Draws from a normal distribution, float32 by default.");
    declare_parameters(op);
    declare_output(op);
  }
  Spec infer(Specs, const Spec* out) const {
    if (!(scale >= 0)) fail(ErrorKind::value, "`scale` must be at least 0, not ", scale);
    require_dtype(Types::floats, output(out).dtype, "dtype");
    return output(out);
  }
  void forward(Device& device, const Array& out) const {
    with_type_among<Types::floats>(out.dtype(), [&]<class T>() {
      fill_random<T>(device, out, NormalSampler<T>{cast<Compute<T>>(loc), cast<Compute<T>>(scale)});
    });
  }
};

// Scales all 128 bits to the range, so no value is more than 2^-64 likelier than another.
template <class T>
struct IntegerSampler {
  static constexpr index_t kCount = 1;

  std::uint64_t low, range;

  WIDEND_INLINE void operator()(const RandomBlock& block, T* out) const {
    // Long multiplication in 32-bit digits, which vectors have.
    constexpr std::uint64_t kDigit = 0xffffffff;
    const std::uint64_t lower = range & kDigit, upper = range >> 32;
    std::uint64_t first_row = block.word[0] * lower, carry = 0, second_row = 0;
    WIDEND_UNROLL
    for (int i = 0; i < 4; ++i) {
      first_row = (first_row >> 32) + (i < 3 ? block.word[(i + 1) % 4] * lower : 0);
      second_row = block.word[i] * upper + (first_row & kDigit) + carry;
      carry = second_row >> 32;
    }
    *out = static_cast<T>(low + second_row);
  }
};

struct RandInt : CreationParams {
  index_t low = 0, high = 0;

  static void declare(Schema<RandInt>& op) {
    op.name("random_randint").doc("Draws integers uniformly from [low, high), int32 by default.");
    op.param("low", &RandInt::low, "The lower bound of the range, inclusive.").required();
    op.param("high", &RandInt::high, "The upper bound of the range, exclusive.").required();
    declare_output(op);
  }
  Spec infer(Specs, const Spec* out) const {
    const Spec spec = output(out, DType::int32);
    if (low >= high) fail(ErrorKind::value, "`low` (", low, ") must be below `high` (", high, ")");
    with_type(spec.dtype, [&]<class T>() {
      if constexpr (!std::is_integral_v<T>) {
        fail(ErrorKind::type, "`dtype` must be an integer type, not ", spec.dtype);
      } else if (!std::in_range<T>(low) || !std::in_range<T>(high - 1)) {
        fail(ErrorKind::value, spec.dtype, " cannot hold all of [", low, ", ", high,
             "); pass dtype='int64'");
      }
    });
    return spec;
  }
  void forward(Device& device, const Array& out) const {
    const std::uint64_t first = low, range = high - first;
    with_type(out.dtype(), [&]<class T>() {
      if constexpr (std::is_integral_v<T>)
        fill_random<T>(device, out, IntegerSampler<T>{first, range});
    });
  }
};

}  // namespace

WIDEND_REGISTER(RandomUniform, RandomNormal, RandInt, ShapedLike<RandomUniform>,
                ShapedLike<RandomNormal>);

Array uniform_like(const Array& array, double low, double high) {
  return call(RandomUniform{{array.shape(), array.context(), array.dtype()}, low, high}, {});
}

}  // namespace widend

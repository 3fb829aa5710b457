// Random positions: classes drawn by weight, and rows in a random order.
#include <cmath>

#include "ops/common/addresses.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"
#include "ops/common/reduction.h"
#include "ops/random/first_draws.h"

namespace widend {
namespace {

// Running sums are kept only at the ends of pieces of this many classes.
constexpr index_t kPiece = 64;

struct DrawClass {
  const double* uniforms;
  index_t first;
  Reader weights;
  const double* ends;
  Writer classes, logs;
  index_t count, pieces, each;

  WIDEND_INLINE void operator()(index_t at) const {
    const index_t i = first + at, row = quotient(i, each);
    const double* own = ends + row * pieces;
    // Rounding may reach the total itself, beyond which no piece lies.
    const double total = own[pieces - 1], drawn = uniforms[2 * at] * total;
    const double target = drawn < total ? drawn : 0;
    index_t piece = 0;
    for (index_t left = pieces; left > 1; left -= left / 2) {
      piece += own[piece + left / 2 - 1] <= target ? left / 2 : 0;
    }
    double sum = piece > 0 ? own[piece - 1] : 0;
    index_t chosen = piece * kPiece;
    // Where it stops could not be predicted, so it looks only at every eighth class.
    for (index_t k = chosen, end = min(count, k + kPiece); k < end && (k % 8 || sum <= target);
         ++k) {
      const double weight = weights.get(row * count + k);
      chosen += (k - chosen) & -index_t{(weight > 0) & (sum <= target)};
      sum += weight;
    }
    classes.set(i, chosen);
    if (logs) logs.set(i, std::log(weights.get(row * count + chosen)));
  }
};

struct Multinomial {
  Shape shape;
  bool get_prob = false;
  std::optional<DType> dtype;

  static void declare(Schema<Multinomial>& op) {
    op.name("sample_multinomial").keeps_output();
    op.doc(
        "Samples class indices from categorical distributions, whose probabilities lie along the "
        "last axis.");
    op.input("data", "The probabilities, of a float dtype.").kept();
    op.param("shape", &Multinomial::shape,
             "The shape of the samples drawn from each distribution.");
    op.param("get_prob", &Multinomial::get_prob,
             "Also return the log-probability of each sample, which has a gradient.");
    op.param("dtype", &Multinomial::dtype,
             "The indices' dtype; by default int32 if that holds them all, and else int64.");
  }
  static Array piece_ends(const Array& data, index_t rows, index_t count) {
    const Array sums =
        Array::uninitialized({rows, ceil_div(count, kPiece)}, DType::float64, data.context());
    add_pieces({sums, data.reshaped({rows, count, 1}), kPiece});
    return cumsum(sums, 1);
  }
  static void check_weights(const Array& data, const Array& ends) {
    const double least = value_range(data).first.as<double>();
    const auto [low, high] =
        value_range(take(ends, full({}, INT64_MAX, DType::int64, data.context()), 1));
    if (!(least >= 0 && low.as<double>() > 0 && std::isfinite(high.as<double>()))) {
      fail(ErrorKind::value, "`data` must be at least 0 with finite, positive sums, but its least ",
           "element is ", least, " and its sums are from ", low, " to ", high);
    }
  }
  index_t output_count() const { return 1 + get_prob; }
  SpecList infer(const Spec& data) const {
    require_dtype(Types::floats, data.dtype, "data");
    const index_t last = data.shape.normalize_axis(-1), count = data.shape[last];
    if (count == 0) fail(ErrorKind::value, "`data` has shape ", data.shape, ", with no classes");
    const Shape drawn = at_least_one_axis(data.shape.slice(0, last) + shape);
    SpecList results{{drawn, position_dtype(dtype, DType::int32, count - 1)}};
    if (get_prob) results.push_back({drawn, data.dtype});
    return results;
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays inputs) const {
    const Array& data = inputs[0];
    const Shape& drawn = specs[0].shape;
    const index_t count = data.shape()[data.shape().rank() - 1];
    ArrayList results;
    for (const Spec& spec : specs) {
      results.push_back(Array::uninitialized(drawn, spec.dtype, data.context()));
    }
    if (drawn.size() == 0) return results;
    const Array ends = piece_ends(data, data.size() / count, count);
    check_weights(data, ends);  // In `check_values`, it would have to sum them a second time.
    DrawClass draw{nullptr,
                   0,
                   Reader(data),
                   ends.data<double>(),
                   Writer(results[0]),
                   get_prob ? Writer(results[1]) : Writer(),
                   count,
                   ends.shape()[1],
                   shape.size()};
    with_first_draws(data.context(), drawn.size(), true, false, [&](const FirstDraws& batch) {
      draw.uniforms = batch.uniforms;
      draw.first = batch.first;
      for_each_scalar(device, batch.count, draw, 256);
    });
    return results;
  }
  Gradients gradient(const Backward& b) const {
    if (!get_prob) return {};
    const Array data = b.input(0), classes = b.output(0),
                weights = empty_like(data, classes.shape());
    const index_t count = data.shape()[data.shape().rank() - 1];
    const Along locator{Reader(classes), {.extent = count}, shape.size(), 1};
    gather_at(weights, data, locator);
    return {gathered_gradient(data.shape(), b.dys[1] / weights, locator)};
  }
};

// A keyed permutation that needs no table: a Feistel network on a few more numbers than `count`,
// applied until the result is below it. The spare numbers also make odd permutations possible.
struct Permutation {
  std::uint64_t key;
  index_t count;
  int low_bits, high_bits, rounds;

  Permutation(std::uint64_t key, index_t count) : key(key), count(count) {
    const int bits = std::max(8, bits_for(count + min(count / 8 + 16, INT64_MAX - count)));
    low_bits = bits / 2;
    high_bits = bits - low_bits;
    rounds = bits < 20 ? 12 : 4;  // Narrow halves mix slowly.
  }

  // The finaliser of SplitMix64, cut to its top `bits`.
  WIDEND_INLINE std::uint64_t noise(std::uint64_t half, int step, int bits) const {
    std::uint64_t x = key + (half << 8 | step) * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    return (x ^ x >> 27) * 0x94D049BB133111EB >> (64 - bits);
  }
  WIDEND_INLINE void apply_round(int round, std::uint64_t& high, std::uint64_t& low) const {
    high ^= noise(low, 2 * round, high_bits);
    low ^= noise(high, 2 * round + 1, low_bits);
  }
};

// The network is one long chain of multiplications. So the numbers of a run go through each round
// together, and the CPU overlaps their chains.
struct ListPermuted {
  static constexpr index_t kLongestRun = 64;

  Permutation order;
  index_t* offsets;
  index_t first, count, run;

  WIDEND_INLINE void operator()(index_t item) const {
    std::uint64_t high[kLongestRun], low[kLongestRun];
    index_t places[kLongestRun], left = min(run, count - item * run);
    for (index_t k = 0; k < left; ++k) {
      places[k] = item * run + k;
      high[k] = (first + places[k]) >> order.low_bits;
      low[k] = first + places[k] - (high[k] << order.low_bits);
    }
    while (left > 0) {
      for (int round = 0; round < order.rounds; ++round) {
        for (index_t k = 0; k < left; ++k) order.apply_round(round, high[k], low[k]);
      }
      index_t beyond = 0;
      for (index_t k = 0; k < left; ++k) {
        const auto number = static_cast<index_t>(high[k] << order.low_bits | low[k]);
        offsets[places[k]] = number;
        high[beyond] = high[k];
        low[beyond] = low[k];
        places[beyond] = places[k];
        beyond += number >= order.count;
      }
      left = beyond;
    }
  }
};

// What gather_at asks of a locator.
Array offsets_of(const Permutation& order, index_t first, index_t last, Context context) {
  Device& device = device_of(context);
  const index_t count = last - first, run = min(run_length(device), ListPermuted::kLongestRun);
  const Array offsets = Array::uninitialized({count}, DType::int64, context);
  for_each_scalar(device, ceil_div(count, run),
                  ListPermuted{order, offsets.writable<index_t>(), first, count, run}, 64 * run);
  return offsets;
}

struct Shuffle {
  static void declare(Schema<Shuffle>& op) {
    op.name("shuffle").rearranges().doc("A copy with its first axis in a random order.");
    op.input("data", "The input array.");
  }
  Spec infer(const Spec& data) const {
    data.shape.normalize_axis(0);
    return data;
  }
  void forward(Device&, const Array& out, const Array& data) const {
    out.writable();  // A refusal must not use up the stream.
    const Permutation order(reserve_random(1)[0].pair(0), data.shape()[0]);
    gather_at(out, data, order, data.shape().slice(1).size());
  }
};

}  // namespace

WIDEND_REGISTER(Multinomial, Shuffle);

}  // namespace widend

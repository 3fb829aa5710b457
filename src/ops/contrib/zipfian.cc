// Sampling distinct classes from the log-uniform distribution, for sampled softmax.
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/ops.h"
#include "ops/nn/for_each_position.h"
#include "ops/random/first_draws.h"

namespace widend {
namespace {

// An item fills one row, and keeps what it has seen in a hash table of its own.
struct DrawDistinct {
  RandomStream stream;
  index_t range, count, slots;  // `slots` is a power of two.
  index_t *samples, *tries, *seen;

  WIDEND_INLINE index_t drawn(const RandomBlock& block, double span) const {
    const auto value = cast<index_t>(std::expm1(open_unit(block.pair(0)) * span));
    // Far out, the doubles that this gives have gaps between them, which more bits fill.
    const auto gap = static_cast<std::uint64_t>(value >> 36) + 1;
    return min(value - static_cast<index_t>(block.pair(1) % gap), range - 1);
  }
  WIDEND_INLINE void operator()(index_t row) const {
    const RandomStream own{stream[row].pair(0), stream[row].pair(1) >> 1};
    const double span = std::log1p(static_cast<double>(range));
    index_t *table = seen + row * slots, turn = 0;
    for (index_t found = 0; found < count; ++turn) {
      allow_interrupt_after(1, turn);
      const index_t value = drawn(own[turn], span);
      const std::uint64_t hash = static_cast<std::uint64_t>(value) * 0x9E3779B97F4A7C15;
      index_t slot = static_cast<index_t>((hash ^ hash >> 32) >> 1) & (slots - 1);
      while (table[slot] != 0 && table[slot] != value + 1) slot = (slot + 1) & (slots - 1);
      if (table[slot] != 0) continue;
      table[slot] = value + 1;
      samples[row * count + found++] = value;
    }
    tries[row] = turn;
  }
};

struct UniqueZipfian {
  index_t range_max = 0;
  Shape shape;
  std::optional<Context> ctx;

  static void declare(Schema<UniqueZipfian>& op) {
    op.name("_sample_unique_zipfian")
        .doc(
            "Draws class k with probability log((k + 2) / (k + 1)) / log(range_max + 1), until "
            "each "
            "row has distinct classes. It gives those, and each row's number of draws, as int64.");
    op.param("range_max", &UniqueZipfian::range_max, "The number of classes.").required();
    op.param("shape", &UniqueZipfian::shape, "The number of rows, and of classes in each.");
    op.param("ctx", &UniqueZipfian::ctx, "The results' device; by default the current context.");
  }
  index_t output_count() const { return 2; }
  SpecList infer(Specs) const {
    require_at_least(1, range_max, "range_max");
    if (shape.rank() != 2 || std::ranges::min(shape) < 0 || shape[1] > range_max) {
      fail(ErrorKind::value, "`shape` must be (rows, classes) with at most ", range_max,
           " classes, not ", shape);
    }
    return {{shape, DType::int64}, {{shape[0]}, DType::int64}};
  }
  ArrayList compute(Device& device, Arrays, Arrays outs) const {
    const Context context = ctx.value_or(outs.empty() ? current_context() : outs[0].context());
    const Array samples = Array::uninitialized(shape, DType::int64, context);
    const Array tries = Array::uninitialized({shape[0]}, DType::int64, context);
    if (tries.size() == 0) return {samples, tries};
    const index_t count = shape[1], slots = index_t{1} << bits_for(count + count / 2 + 1);
    const RandomStream stream = reserve_random(shape[0]);
    in_batches(shape[0], slots, [&](index_t first, index_t last) {
      const Array seen = zeros_like(samples, {last - first, slots});
      for_each_scalar(device, last - first,
                      DrawDistinct{{stream.seed, stream.first + first},
                                   range_max,
                                   count,
                                   slots,
                                   samples.writable<index_t>() + first * count,
                                   tries.writable<index_t>() + first,
                                   seen.writable<index_t>()},
                      256 * slots);
    });
    return {samples, tries};
  }
};

}  // namespace

WIDEND_REGISTER(UniqueZipfian);

}  // namespace widend

#include "bags/common/step_bounds.h"

#include "bags/common/optimizer_traits.h"
#include "device/transfer.h"
#include "ops/common/launch.h"

namespace widend::bags {
namespace {

// Without its sign a float's bits order it, with NaN above infinity; and integer maxima vectorise.
template <class T>
struct LargestMagnitude {
  using Totals = LargestMagnitude;
  using Accumulator =
      std::conditional_t<sizeof(T) == 8, std::int64_t,
                         std::conditional_t<sizeof(T) == 4, std::int32_t, std::int16_t>>;
  static constexpr Accumulator kUnsigned = std::numeric_limits<Accumulator>::max();

  WIDEND_INLINE static Accumulator start(index_t) { return 0; }
  WIDEND_INLINE static Accumulator merge(Accumulator a, Accumulator b) { return a < b ? b : a; }
  WIDEND_INLINE static Accumulator add(Accumulator total, T x) {
    return merge(total, static_cast<Accumulator>(bits_as<Accumulator>(x) & kUnsigned));
  }
  WIDEND_INLINE static Compute<T> result(Accumulator total) {
    return cast<Compute<T>>(bits_as<T>(total));
  }
};

// Item i is a segment, and gets the largest magnitude among its row's weights and momentum.
template <class Stored>
struct LargestInRow {
  using T = Compute<Stored>;

  T* out;
  const UpdatedTable* tables;
  index_t table_count;
  SortedOccurrences occurrences;
  bool with_momentum;

  template <class Element>
  WIDEND_INLINE static T largest(const std::byte* part, index_t row, index_t later, index_t width) {
    using Reducer = LargestMagnitude<Element>;
    const index_t bytes = width * index_t{sizeof(Element)};
    cpu::prefetch_row(part + later * bytes, bytes);
    const Element* values = reinterpret_cast<const Element*>(part + row * bytes);
    typename Reducer::Accumulator total = 0;
    for (index_t c = 0; c < width; ++c) total = Reducer::add(total, values[c]);
    return Reducer::result(total);
  }

  WIDEND_INLINE void operator()(index_t i) const {
    const UpdatedTable& table = tables[last_at_most(tables, table_count, occurrences.starts[i],
                                                    &UpdatedTable::first_occurrence)];
    const index_t row = occurrences.rows[i] - table.first_row;
    if (row >= table.first_new_row) {
      out[i] = table.initial.bound;
      return;
    }
    const index_t later =
        min(occurrences.rows[min(i + 16, occurrences.segments - 1)] - table.first_row,
            table.first_new_row - 1);
    out[i] = largest<Stored>(table.weights, row, later, table.width) +
             (with_momentum ? largest<T>(table.momentum, row, later, table.width) : 0);
  }
};

double largest_in_rows(const UpdateJob& job, bool with_momentum, Context context) {
  const Array tables = uploaded(job.tables, context);
  const RowFormat format{job.dtype, Quantization::none};
  const Array each = Array::uninitialized({job.occurrences.segments}, format.real(), context);
  with_float(job.dtype, [&]<class Stored>() {
    for_each(device_of(context), job.occurrences.segments,
             LargestInRow<Stored>{each.writable<Compute<Stored>>(), tables.data<UpdatedTable>(),
                                  std::ssize(job.tables), job.occurrences, with_momentum},
             job.widest() * index_t{sizeof(Stored)});
  });
  return largest_magnitude(each)();
}

}  // namespace

std::function<double()> largest_magnitude(const Array& values) {
  constexpr index_t kPiece = 1 << 14;
  if (values.size() == 0) return [] { return 0.0; };
  Array rest = values;
  do {
    const Array next =
        Array::uninitialized({1, ceil_div(rest.size(), kPiece), 1}, rest.dtype(), rest.context());
    with_real(rest.dtype(), [&]<class T>() {
      reduce<T>(LargestMagnitude<T>(), next, rest.reshaped({1, rest.size(), 1}), kPiece);
    });
    rest = next;
  } while (rest.size() > 1);
  return [deliver = device_of(rest).download_later(copy_of(rest, DType::float64))] {
    double largest;
    deliver(&largest);
    return largest;
  };
}

bool bound_steps(UpdateJob& job, double term, Context context) {
  std::optional<double> largest;
  bool is_split = false;  // Only other processes know what the rest of such a row holds.
  const auto held = [&](bool with_momentum) {
    if (is_split) return std::numeric_limits<double>::infinity();
    if (!largest) largest = largest_in_rows(job, with_momentum, context);
    return *largest;
  };
  // These leave room for rounding, below 2^970, 2^103 and 16.
  const bool wide = job.dtype == DType::float64;
  const double addend = wide ? 0x1p960 : 0x1p100;
  Bounds bounds{.r = std::get<Hyperparameters<double>>(job.rates),
                .addend = addend,
                .step = job.dtype == DType::float16 ? 15 : addend,
                .smallest = wide ? 0x1p-537 : 0x1p-75,
                .held = held};
  if (!wide) bounds.r.eps = std::get<Hyperparameters<float>>(job.rates).eps;

  bool any = false;
  for (UpdatedTable& table : job.tables) {
    bounds.r = rates_for(table, bounds.r);
    bounds.width = static_cast<double>(table.whole_width);
    const auto is_safe = [&](index_t occurrences) {
      bounds.gradient = term * static_cast<double>(occurrences);
      return stays_finite(job.optimizer, bounds);
    };
    is_split = table.sums.next;
    const index_t occurrences = table.last_occurrence - table.first_occurrence;
    table.safe_occurrences = occurrences;
    while (table.safe_occurrences > 0 && !is_safe(table.safe_occurrences))
      table.safe_occurrences /= 2;
    any |= table.safe_occurrences < occurrences;
  }
  return any;
}

}  // namespace widend::bags

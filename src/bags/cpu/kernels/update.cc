// The fused update: sum a row's gradient, then run its optimizer while both are in the cache.
#include "bags/common/overflow.h"
#include "bags/cpu/kernels/entry.h"
#include "device/cpu/kernels/lanes.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// How much of a row is prefetched. The hardware is slow to follow a row that is also written.
constexpr index_t kPrefetchedBytes = 4 * kKiB;

// What an optimizer sees of a row. See bags/common/optimizers.h.
template <class T, bool kMomentum, bool kSquares>
struct Row {
  static constexpr index_t kLanes = kLanesOf<T>, kFewest = 16 / sizeof(T);
  static constexpr bool kHasM = kMomentum, kHasV = kSquares;

  T* weights;
  const T* gradient;
  T *momentum, *squares;
  index_t width, whole_width;
  RowSums shared;
  T v, residue;

  template <class V>
  WIDEND_INLINE static V sqrt(V x) {
    return sqrt_lanes(x);
  }
  WIDEND_INLINE T count() const { return static_cast<T>(whole_width); }

  template <index_t kCount>
  WIDEND_INLINE auto cell(index_t at) const {
    Cell<Lanes<T, kCount>> c{load_lanes<kCount>(weights + at), load_lanes<kCount>(gradient + at)};
    if (kHasM) c.m = load_lanes<kCount>(momentum + at);
    if (kHasV) c.v = load_lanes<kCount>(squares + at);
    return c;
  }

  // Takes the widest vectors first, and the rest with narrower ones. Bounding the loops over the
  // rest keeps the compiler from vectorising them.
  template <index_t kCount = kLanes, class Function>
  WIDEND_INLINE void each(const Function& function, index_t at = 0) const {
    constexpr index_t kMost = kCount == 1 ? kFewest - 1 : 1;
    WIDEND_KEEP_LOOP
    for (index_t i = 0; at + kCount <= width; at += kCount) {
      if (kCount < kLanes && i++ == kMost) break;
      auto c = cell<kCount>(at);
      function(c);
      store(weights + at, c.w);
      if (kHasM) store(momentum + at, c.m);
      if (kHasV) store(squares + at, c.v);
    }
    if constexpr (kCount > 1) {
      if (at < width) each<(kCount > kFewest ? kCount / 2 : 1)>(function, at);
    }
  }

  // Columns go to 64 bytes of running sums, which are then halved again and again. So every
  // instruction set adds in the same order, whatever the size of its vectors.
  template <index_t kCount, index_t kVectors, class Function>
  WIDEND_INLINE T sum_from(Vector<T, kCount> (&sums)[kVectors], index_t at, index_t end,
                           const Function& function) const {
    while (at + kCount * kVectors <= end) {
      for (index_t k = 0; k < kVectors; ++k) sums[k] += function(cell<kCount>(at + k * kCount));
      at += kCount * kVectors;
      if (sizeof sums < 64) break;  // What is left is less than twice this.
    }
    if constexpr (kVectors > 1) {
      Vector<T, kCount> halved[kVectors / 2];
      for (index_t k = 0; k < kVectors / 2; ++k) halved[k] = sums[k] + sums[k + kVectors / 2];
      return sum_from<kCount>(halved, at, end, function);
    } else if constexpr (kCount > kFewest) {
      Vector<T, kCount / 2> halved[] = {add_halves<T, kCount>(sums[0])};
      return sum_from<kCount / 2>(halved, at, end, function);
    } else {
      T total = sums[0][0] + sums[0][1];
      if constexpr (kCount == 4) total += sums[0][2] + sums[0][3];
      WIDEND_KEEP_LOOP
      for (index_t i = 1; i < kFewest && at < end; ++i) total += function(cell<1>(at++));
      return total;
    }
  }

  template <class Function>
  WIDEND_INLINE T sum_range(index_t at, index_t end, const Function& function) const {
    Vector<T, kLanes> sums[64 / kLanesBytes] = {};
    return sum_from<kLanes>(sums, at, end, function);
  }

  template <class Function>
  WIDEND_INLINE T sum(const Function& function) {
    const T total = shared.total(own_sum(function));
    residue += total - total;
    return total;
  }

  template <class Function>
  WIDEND_INLINE T own_sum(const Function& function) const {
    constexpr index_t kBlock = 8 * kPieceTerms;
    double total = 0;
    for (index_t at = 0; at < width; at += kBlock) {
      const T part = sum_range(at, min(width, at + kBlock), function);
      if (width <= kBlock) [[likely]] {
        return part;
      }
      total += part;
    }
    return static_cast<T>(total);
  }
};

// The occurrences of one table, in their sorted order. Kernels::segment_sum keeps its sums in
// memory, to serve every dtype and width with one loop, and takes about twice as long.
template <class T>
struct Terms {
  WIDEND_INLINE Terms(const SortedOccurrences& occurrences, index_t width, index_t end)
      : sources(occurrences.sources),
        scales(static_cast<const T*>(occurrences.scales)),
        gradients(static_cast<const T*>(occurrences.gradients)),
        width(width),
        last(end - 1) {}

  WIDEND_INLINE const T* row(index_t occurrence) const { return gradients + sources[occurrence]; }
  WIDEND_INLINE const std::byte* later_row(index_t occurrence) const {
    return reinterpret_cast<const std::byte*>(row(min(occurrence + 8, last)));
  }

  // Writes the sum of occurrences [first, end), after `pieces` earlier sums that lie `width` apart.
  template <class To>
  [[gnu::noinline, gnu::flatten]] void sum(To* out, index_t first, index_t end,
                                           const double* partials, index_t pieces) const {
    const auto tile = [&]<index_t kLanes, index_t kVectors>(index_t column, index_t columns) {
      const auto column_of = [=](index_t k) {
        return column + (k < kVectors - 1 ? k * kLanes : columns - kLanes);
      };
      Lanes<double, kLanes> sums[kVectors] = {};
      const auto add = [&](const auto* term, auto scaled) {
        WIDEND_UNROLL
        for (index_t k = 0; k < kVectors; ++k)
          sums[k] += scaled(load_as_doubles<kLanes>(term + column_of(k)));
      };
      const auto plain = [](auto x) { return x; };
      for (index_t piece = 0; piece < pieces; ++piece) add(partials + piece * width, plain);
      for (index_t occurrence = first; occurrence < end; ++occurrence) {
        const std::byte* later = later_row(occurrence) + column * sizeof(T);
        WIDEND_UNROLL
        for (index_t at = 0; at < kLanes * kVectors * index_t{sizeof(T)}; at += kLine)
          prefetch(later + at);
        scales ? add(row(occurrence), [&](auto x) { return double{scales[occurrence]} * x; })
               : add(row(occurrence), plain);
      }
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) {
        if constexpr (kLanes == 1) {
          out[column_of(k)] = static_cast<To>(sums[k]);
        } else {
          store(out + column_of(k), __builtin_convertvector(sums[k], Vector<To, kLanes>));
        }
      }
    };
    for_each_tile<kLanesOf<double>, 8>(width, tile);
  }

  const index_t* sources;
  const T *scales, *gradients;
  index_t width, last;
};

template <class T>
[[gnu::noinline]] void scale_row(T* __restrict out, const T* __restrict row, T scale,
                                 index_t width) {
  for (index_t c = 0; c < width; ++c) out[c] = scale * row[c];
}

template <class Half>
[[gnu::noinline]] void widen(float* __restrict values, const std::byte* row, index_t width) {
  convert_run(values, reinterpret_cast<const Half*>(row), width);
}

template <class Half>
[[gnu::noinline]] void narrow(std::byte* row, float* __restrict values, index_t width,
                              const UpdatedTable* noisy, index_t key) {
  for (index_t first = 0; noisy && first < width; first += RowBits::kRun) {
    const RowBits bits(noisy->noise, noisy->initial.origin, key, first);
    const auto count = static_cast<int>(min(RowBits::kRun, width - first));
    for (int i = 0; i < count; ++i) {
      values[first + i] = round_at_random<Half>(values[first + i], bits[i]);
    }
  }
  convert_run(reinterpret_cast<Half*>(row), values, width);
}

template <class T>
[[gnu::noinline]] T* copied(T* copy, const T* row, index_t width) {
  return row && row != copy ? static_cast<T*>(__builtin_memcpy(copy, row, width * sizeof(T)))
                            : copy;
}

[[gnu::noinline]] void atomic_min(index_t* number, index_t to) {
  for (index_t known = __atomic_load_n(number, __ATOMIC_RELAXED); to < known;) {
    if (__atomic_compare_exchange_n(number, &known, to, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return;
  }
}

// Dry runs are rare, so optimizers with the same state share one copy of this.
template <class Updated, class T>
[[gnu::noinline, gnu::flatten]] bool check_overflow(Updated row, Hyperparameters<T> rates,
                                                    DType dtype) {
  return has_overflowed(row, rates, dtype);
}

template <class Optimizer, class T>
[[gnu::flatten]] void update(const SegmentRun& run) {
  using Updated = Row<T, Optimizer::kMomentum == Per::column, Optimizer::kSquares == Per::column>;
  const UpdateJob& job = *run.job;
  const UpdatedTable table = *run.table;
  const SortedOccurrences occurrences = job.occurrences;
  const Hyperparameters<T> rates = rates_for(table, std::get<Hyperparameters<T>>(job.rates));
  const Terms<T> terms(occurrences, table.width, table.last_occurrence);
  const DType dtype = job.dtype;
  const bool is_dry_run = job.is_dry_run;
  const index_t skipped_occurrences =
      is_dry_run && job.overflowing_segment ? table.safe_occurrences : 0;
  const bool needs_no_rows = is_dry_run && !job.overflowing_segment && table.sums.known == 0 &&
                             optimizers::starts_with_gradient_norm<Optimizer>(rates);
  const bool half = sizeof(T) == 4 && is_half(dtype);
  const index_t width = table.width, last = run.last;
  const index_t row_bytes = width * size_of(dtype), state_bytes = width * sizeof(T);
  T* const gradient = reinterpret_cast<T*>(run.scratch);
  T* const widened = reinterpret_cast<T*>(run.scratch + round_up(width, 8));

  const auto prefetch_segment = [&](index_t segment) {
    const index_t row = occurrences.rows[min(segment, last - 1)] - table.first_row;
    prefetch_row(table.weights + row * row_bytes, row_bytes, kPrefetchedBytes);
    if (Updated::kHasM)
      prefetch_row(table.momentum + row * state_bytes, state_bytes, kPrefetchedBytes);
    if (Updated::kHasV)
      prefetch_row(table.squares + row * state_bytes, state_bytes, kPrefetchedBytes);
    if (Optimizer::kSquares == Per::row) prefetch(table.squares + row * sizeof(T));
  };
  const index_t ahead = min(32, rows_ahead(row_bytes));
  for (index_t i = 0; !needs_no_rows && i < ahead; ++i) prefetch_segment(run.first + i);

  for (index_t segment = run.first; segment < last; ++segment) {
    const index_t start = occurrences.starts[segment], end = occurrences.starts[segment + 1];
    if (end - start <= skipped_occurrences) continue;
    if (!needs_no_rows) prefetch_segment(segment + ahead);
    const index_t row = occurrences.rows[segment] - table.first_row;
    const auto key = [&] {
      return occurrences.keys ? occurrences.keys[occurrences.positions[start]] : row;
    };
    std::byte* stored = table.weights + row * row_bytes;
    Updated updated{half ? widened : reinterpret_cast<T*>(stored),
                    gradient,
                    nullptr,
                    nullptr,
                    width,
                    table.whole_width,
                    table.sums_of(segment)};
    if (end - start == 1) {
      prefetch_row(terms.later_row(start), state_bytes, kPrefetchedBytes);
      updated.gradient = terms.row(start);
      if (terms.scales) {
        scale_row(gradient, updated.gradient, terms.scales[start], width);
        updated.gradient = gradient;
      }
    } else {
      const index_t pieces = (end - start) / kPieceTerms;
      terms.sum(gradient, start + pieces * kPieceTerms, end,
                pieces ? run.partials + table.partial(start) : nullptr, pieces);
    }
    if (needs_no_rows) [[unlikely]] {
      Row<T, false, false> alone{gradient, updated.gradient, nullptr, nullptr, width};
      updated.shared.total(alone.own_sum([](const auto& c) { return c.g * c.g; }));
      continue;
    }
    if (row >= table.first_new_row) initial_row(stored, dtype, table.initial, key(), width);
    if constexpr (sizeof(T) == 4) {
      if (half)
        (dtype == DType::float16 ? widen<float16> : widen<bfloat16>)(widened, stored, width);
    }
    T* const squares = reinterpret_cast<T*>(table.squares);
    if (Updated::kHasM) updated.momentum = reinterpret_cast<T*>(table.momentum) + row * width;
    if (Updated::kHasV) updated.squares = squares + row * width;
    if (Optimizer::kSquares == Per::row) updated.v = squares[row];
    if (is_dry_run) [[unlikely]] {
      updated.weights = copied(widened, updated.weights, width);
      updated.momentum = copied(widened + width, updated.momentum, width);
      updated.squares = copied(widened + 2 * width, updated.squares, width);
    }

    Optimizer::update(updated, rates);

    if (is_dry_run) [[unlikely]] {
      if (job.overflowing_segment && check_overflow(updated, rates, dtype)) {
        return atomic_min(job.overflowing_segment, segment);
      }
      continue;
    }
    if (Optimizer::kSquares == Per::row) squares[row] = updated.v;
    if constexpr (sizeof(T) == 4) {
      if (!half) continue;
      (dtype == DType::float16 ? narrow<float16>
                               : narrow<bfloat16>)(stored, widened, width,
                                                   job.stochastic_rounding ? run.table : nullptr,
                                                   key());
    }
  }
}

}  // namespace

void sum_piece(double* sums, const UpdateJob& job, const UpdatedTable& table, index_t start) {
  const index_t end = start + kPieceTerms;
  job.dtype == DType::float64 ? Terms<double>(job.occurrences, table.width, table.last_occurrence)
                                    .sum(sums, start, end, nullptr, 0)
                              : Terms<float>(job.occurrences, table.width, table.last_occurrence)
                                    .sum(sums, start, end, nullptr, 0);
}

void sum_gradients(void* out, DType real, const SortedOccurrences& occurrences, index_t width) {
  const auto sum = [&]<class T>(T* rows) {
    const Terms<T> terms(occurrences, width, occurrences.starts[occurrences.segments]);
    for (index_t i = 0; i < occurrences.segments; ++i) {
      terms.sum(rows + i * width, occurrences.starts[i], occurrences.starts[i + 1], nullptr, 0);
    }
  };
  real == DType::float64 ? sum(static_cast<double*>(out)) : sum(static_cast<float*>(out));
}

void update(const SegmentRun& run) {
  with_optimizer(run.job->optimizer, [&]<class Optimizer>() {
    run.job->dtype == DType::float64 ? update<Optimizer, double>(run)
                                     : update<Optimizer, float>(run);
  });
}

}  // namespace widend::cpu::WIDEND_ISA

// The fused update: sum a row's gradient, then run its optimizer while both are in the cache.
#include "cpu/kernels/lanes.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// What an optimizer sees of a row. See core/bags/optimizers.h.
template <class Optimizer, class T>
struct Row {
  static constexpr index_t kLanes = kLanesOf<T>, kHalf = 16 / sizeof(T);
  static constexpr bool kHasM = Optimizer::kMomentum == Per::column;
  static constexpr bool kHasV = Optimizer::kSquares == Per::column;

  T* weights;
  const T* gradient;
  T *momentum, *squares;
  index_t width;
  T v;

  template <class V>
  WIDEND_INLINE static V sqrt(V x) {
    return sqrt_lanes(x);
  }
  WIDEND_INLINE T count() const { return static_cast<T>(width); }

  template <index_t kCount>
  WIDEND_INLINE auto cell(index_t at) const {
    Cell<Lanes<T, kCount>> c{load_lanes<kCount>(weights + at), load_lanes<kCount>(gradient + at)};
    if (kHasM) c.m = load_lanes<kCount>(momentum + at);
    if (kHasV) c.v = load_lanes<kCount>(squares + at);
    return c;
  }

  template <class Function>
  WIDEND_INLINE void each(const Function& function) const {
    index_t at = 0;
    const auto change = [&]<index_t kCount>(Cell<Lanes<T, kCount>> c) {
      function(c);
      store(weights + at, c.w);
      if (kHasM) store(momentum + at, c.m);
      if (kHasV) store(squares + at, c.v);
      at += kCount;
    };
    while (at + kLanes <= width) change.template operator()<kLanes>(cell<kLanes>(at));
    if (kLanes > kHalf && at + kHalf <= width) change.template operator()<kHalf>(cell<kHalf>(at));
    while (at < width) change.template operator()<1>(cell<1>(at));
  }

  // Columns go to 32 bytes of running sums, whatever the size of a vector, so that every
  // instruction set adds in the same order.
  template <class Function>
  WIDEND_INLINE T sum_range(index_t at, index_t end, const Function& function) const {
    constexpr index_t kVectors = 2 * kHalf / kLanes;
    Vector<T, kLanes> sums[kVectors] = {};
    for (; at + 2 * kHalf <= end; at += 2 * kHalf) {
      for (index_t k = 0; k < kVectors; ++k) sums[k] += function(cell<kLanes>(at + k * kLanes));
    }
    const T* lanes = reinterpret_cast<const T*>(sums);
    auto half = load_lanes<kHalf>(lanes) + load_lanes<kHalf>(lanes + kHalf);
    if (at + kHalf <= end) {
      half += function(cell<kHalf>(at));
      at += kHalf;
    }
    T total = half[0] + half[1];
    if constexpr (kHalf == 4) total += half[2] + half[3];
    for (; at < end; ++at) total += function(cell<1>(at));
    return total;
  }

  template <class Function>
  WIDEND_INLINE T sum(const Function& function) const {
    constexpr index_t kBlock = 8 * kPieceTerms;
    if (width <= kBlock) [[likely]] {
      return sum_range(0, width, function);
    }
    double total = 0;
    for (index_t at = 0; at < width; at += kBlock) {
      total += sum_range(at, lesser(width, at + kBlock), function);
    }
    return static_cast<T>(total);
  }
};

// The uses of one table, in their sorted order.
template <class T>
struct Terms {
  WIDEND_INLINE Terms(const SortedUses& uses, const UpdatedTable& table)
      : positions(uses.positions),
        sources(uses.sources),
        scales(static_cast<const T*>(uses.scales)),
        gradients(static_cast<const T*>(uses.gradients)),
        width(table.width),
        last(table.last_use - 1) {}

  WIDEND_INLINE const T* row(index_t use) const { return gradients + sources[positions[use]]; }

  WIDEND_INLINE void ask_for(index_t use) const {
    prefetch(reinterpret_cast<const std::byte*>(sources + positions[lesser(use + 24, last)]));
    prefetch_row(reinterpret_cast<const std::byte*>(row(lesser(use + 8, last))), width * sizeof(T));
  }

  WIDEND_INLINE void add(double* __restrict sums, index_t first, index_t end) const {
    for (index_t use = first; use < end; ++use) {
      ask_for(use);
      const T* __restrict term = row(use);
      const double scale = scales ? scales[positions[use]] : 1;
      for (index_t c = 0; c < width; ++c) sums[c] += scale * term[c];
    }
  }

  const index_t *positions, *sources;
  const T *scales, *gradients;
  index_t width, last;
};

// The gradient of a row with several uses, or with a scale.
template <class T>
[[gnu::noinline]] void sum_gradient(T* __restrict gradient, const GroupRun& run,
                                    const Terms<T> terms, index_t start, index_t end) {
  const index_t width = terms.width;
  if (end - start == 1) {
    terms.ask_for(start);
    const T *term = terms.row(start), scale = terms.scales[terms.positions[start]];
    for (index_t c = 0; c < width; ++c) gradient[c] = scale * term[c];
    return;
  }
  double* __restrict sums = run.scratch;
  for (index_t c = 0; c < width; ++c) sums[c] = 0;
  for (; start + kPieceTerms <= end; start += kPieceTerms) {
    const double* partial = run.partials + run.table->partial(start);
    for (index_t c = 0; c < width; ++c) sums[c] += partial[c];
  }
  terms.add(sums, start, end);
  convert_run(gradient, sums, width);
}

template <class Half>
[[gnu::noinline]] void widen(float* __restrict values, const std::byte* row, index_t width) {
  convert_run(values, reinterpret_cast<const Half*>(row), width);
}

template <class Half>
[[gnu::noinline]] void narrow(std::byte* row, float* __restrict values, index_t width,
                              const std::uint64_t* noise, index_t key) {
  for (index_t first = 0; noise && first < width; first += RowBits::kRun) {
    const RowBits bits(*noise, key, first);
    const auto count = static_cast<int>(lesser(RowBits::kRun, width - first));
    for (int i = 0; i < count; ++i) {
      values[first + i] = round_at_random<Half>(values[first + i], bits[i]);
    }
  }
  convert_run(reinterpret_cast<Half*>(row), values, width);
}

template <class Optimizer, class T>
[[gnu::flatten]] void update(const GroupRun& run) {
  using Updated = Row<Optimizer, T>;
  const UpdateJob& job = *run.job;
  const UpdatedTable table = *run.table;
  const SortedUses uses = job.uses;
  const Rates<T> rates = std::get<Rates<T>>(job.rates);
  const Terms<T> terms(uses, table);
  const DType dtype = job.dtype;
  const bool half = sizeof(T) == 4 && is_half(dtype);
  const index_t width = table.width, last = run.last;
  const index_t row_bytes = width * size_of(dtype), state_bytes = width * sizeof(T);
  T* const gradient = reinterpret_cast<T*>(run.scratch + width);
  T* const widened = reinterpret_cast<T*>(run.scratch + 2 * width);

  const auto ask_for = [&](index_t group) {
    const index_t row = uses.rows[lesser(group, last - 1)] - table.first_row;
    prefetch_row(table.weights + row * row_bytes, row_bytes);
    if (Updated::kHasM) prefetch_row(table.momentum + row * state_bytes, state_bytes);
    if (Updated::kHasV) prefetch_row(table.squares + row * state_bytes, state_bytes);
    if (Optimizer::kSquares == Per::row) prefetch(table.squares + row * sizeof(T));
  };
  const index_t ahead = lesser(32, rows_ahead(row_bytes));
  for (index_t i = 0; i < ahead; ++i) ask_for(run.first + i);

  for (index_t group = run.first; group < last; ++group) {
    ask_for(group + ahead);
    const index_t row = uses.rows[group] - table.first_row;
    const index_t start = uses.starts[group], end = uses.starts[group + 1];
    const auto key = [&] { return uses.keys ? uses.keys[uses.positions[start]] : row; };
    std::byte* stored = table.weights + row * row_bytes;
    Updated updated{half ? widened : reinterpret_cast<T*>(stored), gradient, nullptr, nullptr,
                    width};
    if (end - start == 1 && !uses.scales) {
      terms.ask_for(start);
      updated.gradient = terms.row(start);
    } else {
      sum_gradient(gradient, run, terms, start, end);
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

    Optimizer::update(updated, rates);

    if (Optimizer::kSquares == Per::row) squares[row] = updated.v;
    if constexpr (sizeof(T) == 4) {
      if (!half) continue;
      (dtype == DType::float16
           ? narrow<float16>
           : narrow<bfloat16>)(stored, widened, width,
                               job.stochastic_rounding ? &run.table->noise : nullptr, key());
    }
  }
}

}  // namespace

void sum_piece(double* sums, const UpdateJob& job, const UpdatedTable& table, index_t start) {
  for (index_t c = 0; c < table.width; ++c) sums[c] = 0;
  job.dtype == DType::float64 ? Terms<double>(job.uses, table).add(sums, start, start + kPieceTerms)
                              : Terms<float>(job.uses, table).add(sums, start, start + kPieceTerms);
}

void update(const GroupRun& run) {
  with_optimizer(run.job->optimizer, [&]<class Optimizer>() {
    run.job->dtype == DType::float64 ? update<Optimizer, double>(run)
                                     : update<Optimizer, float>(run);
  });
}

}  // namespace widend::cpu::WIDEND_ISA

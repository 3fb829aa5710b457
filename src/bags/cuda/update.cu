// The fused update of embedding bags, for all tables in one launch. A warp takes one row, and each
// lane every 32nd pack of its columns. No lane reads what another wrote, except through shuffles.
#include <cmath>

#include "bags/common/backend.h"
#include "bags/common/overflow.h"
#include "device/cuda/launch.h"
#include "device/transfer.h"

namespace widend::cuda {
namespace {

// The most memory for the rows that warps are working on.
constexpr index_t kScratchBytes = 64 * kMiB;

// Calls body(column) for the first column of each of this lane's packs.
template <int kCount, class Body>
__device__ __forceinline__ void for_own_packs(index_t width, const Body& body) {
  WIDEND_DO_NOT_UNROLL
  for (index_t at = lane() * kCount; at < width; at += kWarpThreads * kCount) body(at);
}

__device__ __forceinline__ void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// What an optimizer sees of a row. See bags/common/optimizers.h.
template <class Optimizer, class T, int kCount>
struct Row {
  using Columns = Pack<T, kCount>;
  static constexpr bool kHasM = Optimizer::kMomentum == Per::column;
  static constexpr bool kHasV = Optimizer::kSquares == Per::column;

  T* weights;
  Columns first_gradient;  // Most rows are one pack for each lane, which stays in registers.
  const T* gradient;       // The rest.
  T *momentum, *squares;
  index_t width, whole_width;
  RowSums shared;
  T v, residue;

  __device__ __forceinline__ static T sqrt(T x) { return std::sqrt(x); }
  __device__ __forceinline__ T count() const { return static_cast<T>(whole_width); }

  __device__ __forceinline__ Cell<Columns> cells(index_t at) const {
    Cell<Columns> c{load_pack<kCount>(weights + at), first_gradient, {}, {}};
    if (kHasM) c.m = load_pack<kCount>(momentum + at);
    if (kHasV) c.v = load_pack<kCount>(squares + at);
    if (at >= kWarpThreads * kCount) c.g = load_pack<kCount>(gradient + at);
    return c;
  }
  __device__ __forceinline__ static Cell<T> one_of(const Cell<Columns>& c, int k) {
    return {c.w.item[k], c.g.item[k], c.m.item[k], c.v.item[k]};
  }

  template <class Function>
  __device__ __forceinline__ void each(const Function& function) const {
    for_own_packs<kCount>(width, [&](index_t at) {
      Cell<Columns> all = cells(at);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) {
        Cell<T> c = one_of(all, k);
        function(c);
        all.w.item[k] = c.w;
        all.m.item[k] = c.m;
        all.v.item[k] = c.v;
      }
      store_pack(weights + at, all.w);
      if (kHasM) store_pack(momentum + at, all.m);
      if (kHasV) store_pack(squares + at, all.v);
    });
  }

  template <class Function>
  __device__ __forceinline__ T sum(const Function& function) {
    const T total = shared.total(own_sum(function));
    residue += total - total;
    return total;
  }

  template <class Function>
  __device__ __forceinline__ T own_sum(const Function& function) const {
    double total = 0;
    for_own_packs<kCount>(width, [&](index_t at) {
      const Cell<Columns> all = cells(at);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) total += function(one_of(all, k));
    });
    return static_cast<T>(sum_of_lanes(total));
  }
};

template <class T, int kCount>
struct Terms {
  using Sums = Pack<double, kCount>;

  SortedOccurrences occurrences;
  const UpdatedTable* tables;
  index_t table_count;
  double* partials;

  __device__ __forceinline__ const UpdatedTable& table_of(index_t occurrence) const {
    return tables[last_at_most(tables, table_count, occurrence, &UpdatedTable::first_occurrence)];
  }

  // Adds `kTerms` occurrences, whose loads are in flight together.
  template <int kTerms>
  __device__ __forceinline__ void add(Sums& sums, index_t first, index_t column) const {
    const T* gradients = static_cast<const T*>(occurrences.gradients) + column;
    const T* scales = static_cast<const T*>(occurrences.scales);
    Pack<T, kCount> terms[kTerms];
    WIDEND_UNROLL
    for (int i = 0; i < kTerms; ++i)
      terms[i] = load_pack<kCount>(gradients + occurrences.sources[first + i]);
    WIDEND_UNROLL
    for (int i = 0; i < kTerms; ++i) {
      const double scale = scales ? scales[first + i] : 1;
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) sums.item[k] += scale * terms[i].item[k];
    }
  }

  __device__ __forceinline__ Sums sum(Sums sums, index_t first, index_t last,
                                      index_t column) const {
    WIDEND_DO_NOT_UNROLL
    for (; first + 4 <= last; first += 4) add<4>(sums, first, column);
    WIDEND_DO_NOT_UNROLL
    for (; first < last; ++first) add<1>(sums, first, column);
    return sums;
  }
};

// The start of the whole piece that covers a sorted occurrence, or -1 if none does.
__device__ index_t piece_at(const SortedOccurrences& occurrences, index_t occurrence) {
  const index_t segment = last_at_most(occurrences.starts, occurrences.segments, occurrence);
  const index_t start = occurrence - (occurrence - occurrences.starts[segment]) % kPieceTerms;
  return start + kPieceTerms <= occurrences.starts[segment + 1] ? start : -1;
}

// Item i looks for whole pieces that cover a multiple of kPieceTerms, counted from their table's
// first occurrence, within its own block of that many occurrences. Several tables may start in one
// block.
template <class T, int kCount>
struct SumPieces : Terms<T, kCount> {
  __device__ void operator()(index_t block) const {
    const index_t first = block * kPieceTerms, last = first + kPieceTerms;
    const UpdatedTable* end = this->tables + this->table_count;
    for (const UpdatedTable* table = &this->table_of(first); table < end; ++table) {
      if (table->first_occurrence >= last) break;
      const index_t occurrence =
          table->first_occurrence + round_up(max(first - table->first_occurrence, 0), kPieceTerms);
      const index_t start =
          occurrence < table->last_occurrence ? piece_at(this->occurrences, occurrence) : -1;
      for_own_packs<kCount>(start >= 0 ? table->width : 0, [&](index_t c) {
        store_pack(this->partials + table->partial(start) + c,
                   this->sum({}, start, start + kPieceTerms, c));
      });
    }
  }
};

template <class Optimizer, class T, int kCount>
struct UpdateRows : Terms<T, kCount> {
  static constexpr int kResidentBlocks = sizeof(T) == 4 ? 3 : 2;
  using Updated = Row<Optimizer, T, kCount>;
  using Columns = Pack<T, kCount>;

  Hyperparameters<T> rates;
  DType dtype;
  bool stochastic_rounding, is_dry_run;
  index_t teams, widest;
  T* scratch;  // Two rows for each team, or four in a dry run.
  index_t* overflowing_segment;

  template <class Half>
  __device__ __forceinline__ static void widen(T* values, const Half* row, index_t width) {
    for_own_packs<kCount>(width, [&](index_t at) {
      const Pack<Half, kCount> stored = load_pack<kCount>(row + at);
      Columns wide;
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) wide.item[k] = stored.item[k].value();
      store_pack(values + at, wide);
    });
  }

  template <class Half>
  __device__ __forceinline__ void narrow(Half* row, const T* values, const UpdatedTable& table,
                                         index_t key) const {
    for_own_packs<kCount>(table.width, [&](index_t at) {
      const Columns wide = load_pack<kCount>(values + at);
      const RowBits noise(table.noise, table.initial.origin, key, at);
      Pack<Half, kCount> stored;
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) {
        const float x = wide.item[k];
        stored.item[k] = cast<Half>(stochastic_rounding ? round_at_random<Half>(x, noise[k]) : x);
      }
      store_pack(row + at, stored);
    });
  }

  __device__ __forceinline__ static T* copied(T* copy, const T* row, index_t width) {
    for_own_packs<kCount>(row ? width : 0,
                          [&](index_t at) { store_pack(copy + at, load_pack<kCount>(row + at)); });
    return copy;
  }

  // Of the sorted occurrences [first, last).
  __device__ __forceinline__ Columns gradient_at(const UpdatedTable& table, index_t first,
                                                 index_t last, index_t column) const {
    Pack<double, kCount> sums{};
    WIDEND_DO_NOT_UNROLL
    for (; first + kPieceTerms <= last; first += kPieceTerms) {
      const auto piece = load_pack<kCount>(this->partials + table.partial(first) + column);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) sums.item[k] += piece.item[k];
    }
    sums = this->sum(sums, first, last, column);
    Columns rounded;
    WIDEND_UNROLL
    for (int k = 0; k < kCount; ++k) rounded.item[k] = static_cast<T>(sums.item[k]);
    return rounded;
  }

  __device__ __forceinline__ void update(index_t segment, T* gradient, T* widened) const {
    const index_t start = this->occurrences.starts[segment],
                  end = this->occurrences.starts[segment + 1];
    const UpdatedTable& table = this->table_of(start);
    if (is_dry_run &&
        (overflowing_segment ? end - start <= table.safe_occurrences : !table.sums.next))
      return;
    const index_t row = this->occurrences.rows[segment] - table.first_row, width = table.width;
    const bool half = sizeof(T) == 4 && is_half(dtype);
    auto* const as_float16 = reinterpret_cast<float16*>(table.weights) + row * width;
    auto* const as_bfloat16 = reinterpret_cast<bfloat16*>(table.weights) + row * width;
    T* const squares = reinterpret_cast<T*>(table.squares);
    Updated updated{half ? widened : reinterpret_cast<T*>(table.weights) + row * width,
                    {},
                    gradient,
                    Updated::kHasM ? reinterpret_cast<T*>(table.momentum) + row * width : nullptr,
                    Updated::kHasV ? squares + row * width : nullptr,
                    width,
                    table.whole_width,
                    table.sums_of(segment)};
    for_own_packs<kCount>(width, [&](index_t at) {
      // The row is on its way while its gradient is summed.
      half ? prefetch(as_float16 + at) : prefetch(updated.weights + at);
      if (Updated::kHasM) prefetch(updated.momentum + at);
      if (Updated::kHasV) prefetch(updated.squares + at);
      if (Optimizer::kSquares == Per::row) prefetch(squares + row);
      const Columns sums = gradient_at(table, start, end, at);
      if (at < kWarpThreads * kCount) {
        updated.first_gradient = sums;
      } else {
        store_pack(gradient + at, sums);
      }
    });
    if (half)
      dtype == DType::float16 ? widen(widened, as_float16, width)
                              : widen(widened, as_bfloat16, width);
    if (Optimizer::kSquares == Per::row) updated.v = sum_of_lanes(lane() == 0 ? squares[row] : 0);
    if (is_dry_run) {
      updated.weights = copied(widened, updated.weights, width);
      updated.momentum = copied(widened + widest, updated.momentum, width);
      updated.squares = copied(widened + 2 * widest, updated.squares, width);
    }
    Optimizer::update(updated, rates_for(table, rates));
    if (is_dry_run) {
      if (overflowing_segment && has_overflowed(updated, rates, dtype) && lane() == 0) {
        atomicMin(reinterpret_cast<unsigned long long*>(overflowing_segment),
                  static_cast<unsigned long long>(segment));
      }
      return;
    }
    if (Optimizer::kSquares == Per::row && lane() == 0) squares[row] = updated.v;
    if constexpr (sizeof(T) == 4) {
      if (dtype == DType::float16) narrow(as_float16, widened, table, row);
      if (dtype == DType::bfloat16) narrow(as_bfloat16, widened, table, row);
    }
  }

  __device__ void operator()(index_t team) const {
    T* const own = scratch + (is_dry_run ? 4 : 2) * team * widest;
    for (index_t segment = team; segment < this->occurrences.segments; segment += teams) {
      update(segment, own, own + widest);
    }
  }
};

template <class T, int kCount>
std::function<void()> plan(Gpu& gpu, const UpdateJob& job) {
  const Array partials = gpu.scratch({job.partial_count()}, DType::float64);
  const Array tables = uploaded(job.tables, partials.context());
  const Terms<T, kCount> terms{job.occurrences, tables.data<UpdatedTable>(), std::ssize(job.tables),
                               partials.writable<double>()};
  launch<kWarpThreads>(gpu, ceil_div(job.tables.back().last_occurrence, kPieceTerms),
                       SumPieces<T, kCount>{terms});

  const bool has_dry_run = job.is_dry_run || job.overflowing_segment;
  const index_t widest = job.widest(),
                each = checked_mul(widest, (has_dry_run ? 4 : 2) * sizeof(T));
  const index_t resident = gpu.multiprocessors() * 64;
  const index_t teams =
      std::clamp<index_t>(kScratchBytes / each, 1, min(resident, job.occurrences.segments));
  const Array scratch = gpu.scratch({teams, each}, DType::uint8);
  const auto run = [&gpu, job, terms, teams, widest, scratch,
                    alive = std::array{tables, partials}](bool is_dry_run) {
    with_optimizer(job.optimizer, [&]<class Optimizer>() {
      launch<kWarpThreads>(
          gpu, teams,
          UpdateRows<Optimizer, T, kCount>{terms, std::get<Hyperparameters<T>>(job.rates),
                                           job.dtype, job.stochastic_rounding, is_dry_run, teams,
                                           widest, scratch.writable<T>(), job.overflowing_segment});
    });
  };
  if (job.overflowing_segment) run(true);
  return [run, is_dry_run = job.is_dry_run] { run(is_dry_run); };
}

// Packs of 16 bytes, if every row and gradient starts at one.
template <class T>
std::function<void()> plan_in_packs(Gpu& gpu, const UpdateJob& job) {
  constexpr int kCount = 16 / sizeof(T);
  const auto packs = [](const UpdatedTable& table) {
    return table.width % kCount == 0 && table.initial.origin.first_column % kCount == 0;
  };
  return job.occurrences.alignment == 16 && std::ranges::all_of(job.tables, packs)
             ? plan<T, kCount>(gpu, job)
             : plan<T, 1>(gpu, job);
}

}  // namespace

std::function<void()> plan_update(Device& device, const UpdateJob& job) {
  Gpu& gpu = static_cast<Gpu&>(device);
  return job.dtype == DType::float64 ? plan_in_packs<double>(gpu, job)
                                     : plan_in_packs<float>(gpu, job);
}

}  // namespace widend::cuda

// The fused update of embedding bags, for all tables in one launch. A warp takes one row, and each
// lane every 32nd column of it. No lane reads what another wrote, except through shuffles.
#include <cmath>

#include "bags/common/backend.h"
#include "bags/common/overflow.h"
#include "device/cuda/launch.h"
#include "device/transfer.h"

namespace widend::cuda {
namespace {

// The most memory for the rows that warps are working on.
constexpr index_t kScratchBytes = 64 * kMiB;

template <class T>
__device__ __forceinline__ T sum_of_lanes(T value) {
  WIDEND_UNROLL
  for (int step = kWarpThreads / 2; step > 0; step /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, step);
  }
  return value;
}

// What an optimizer sees of a row. See bags/common/optimizers.h.
template <class Optimizer, class T>
struct Row {
  static constexpr bool kHasM = Optimizer::kMomentum == Per::column;
  static constexpr bool kHasV = Optimizer::kSquares == Per::column;

  T* weights;
  const T* gradient;
  T *momentum, *squares;
  index_t width, whole_width;
  RowSums shared;
  T v, residue;

  __device__ __forceinline__ static T sqrt(T x) { return std::sqrt(x); }
  __device__ __forceinline__ T count() const { return static_cast<T>(whole_width); }

  __device__ __forceinline__ Cell<T> cell(index_t at) const {
    return {weights[at], gradient[at], kHasM ? momentum[at] : 0, kHasV ? squares[at] : 0};
  }

  template <class Function>
  __device__ __forceinline__ void each(const Function& function) const {
    WIDEND_DO_NOT_UNROLL
    for (index_t at = lane(); at < width; at += kWarpThreads) {
      Cell<T> c = cell(at);
      function(c);
      weights[at] = c.w;
      if (kHasM) momentum[at] = c.m;
      if (kHasV) squares[at] = c.v;
    }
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
    WIDEND_DO_NOT_UNROLL
    for (index_t at = lane(); at < width; at += kWarpThreads) total += function(cell(at));
    return static_cast<T>(sum_of_lanes(total));
  }
};

template <class T>
struct Terms {
  SortedOccurrences occurrences;
  const UpdatedTable* tables;
  index_t table_count;
  double* partials;

  __device__ __forceinline__ const UpdatedTable& table_of(index_t occurrence) const {
    return tables[last_at_most(tables, table_count, occurrence, &UpdatedTable::first_occurrence)];
  }

  __device__ __forceinline__ double add(double sum, index_t occurrence, index_t end,
                                        index_t column) const {
    for (; occurrence < end; ++occurrence) {
      const double scale =
          occurrences.scales ? static_cast<const T*>(occurrences.scales)[occurrence] : 1;
      sum += scale *
             static_cast<const T*>(occurrences.gradients)[occurrences.sources[occurrence] + column];
    }
    return sum;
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
template <class T>
struct SumPieces : Terms<T> {
  __device__ void operator()(index_t block) const {
    const index_t first = block * kPieceTerms, last = first + kPieceTerms;
    const UpdatedTable* end = this->tables + this->table_count;
    for (const UpdatedTable* table = &this->table_of(first); table < end; ++table) {
      if (table->first_occurrence >= last) break;
      const index_t occurrence =
          table->first_occurrence + round_up(max(first - table->first_occurrence, 0), kPieceTerms);
      const index_t start =
          occurrence < table->last_occurrence ? piece_at(this->occurrences, occurrence) : -1;
      for (index_t c = lane(); start >= 0 && c < table->width; c += kWarpThreads) {
        this->partials[table->partial(start) + c] = this->add(0, start, start + kPieceTerms, c);
      }
    }
  }
};

template <class Optimizer, class T>
struct UpdateRows : Terms<T> {
  Hyperparameters<T> rates;
  DType dtype;
  bool stochastic_rounding, is_dry_run;
  index_t teams, widest;
  T* scratch;  // Two rows for each team, or four in a dry run.
  index_t* overflowing_segment;

  template <class Half>
  __device__ __forceinline__ void narrow(Half* row, const T* values, const UpdatedTable& table,
                                         index_t key) const {
    WIDEND_DO_NOT_UNROLL
    for (index_t c = lane(); c < table.width; c += kWarpThreads) {
      const float x = values[c];
      row[c] = cast<Half>(
          stochastic_rounding
              ? round_at_random<Half>(x, RowBits(table.noise, table.initial.origin, key, c)[0])
              : x);
    }
  }

  __device__ __forceinline__ static T* copied(T* copy, const T* row, index_t width) {
    WIDEND_DO_NOT_UNROLL
    for (index_t c = lane(); row && c < width; c += kWarpThreads) copy[c] = row[c];
    return copy;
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
    WIDEND_DO_NOT_UNROLL
    for (index_t c = lane(); c < width; c += kWarpThreads) {
      if (half)
        widened[c] = dtype == DType::float16 ? as_float16[c].value() : as_bfloat16[c].value();
      double sum = 0;
      index_t occurrence = start;
      WIDEND_DO_NOT_UNROLL
      for (; occurrence + kPieceTerms <= end; occurrence += kPieceTerms) {
        sum += this->partials[table.partial(occurrence) + c];
      }
      gradient[c] = static_cast<T>(this->add(sum, occurrence, end, c));
    }

    using Updated = Row<Optimizer, T>;
    T* const squares = reinterpret_cast<T*>(table.squares);
    Updated updated{half ? widened : reinterpret_cast<T*>(table.weights) + row * width,
                    gradient,
                    Updated::kHasM ? reinterpret_cast<T*>(table.momentum) + row * width : nullptr,
                    Updated::kHasV ? squares + row * width : nullptr,
                    width,
                    table.whole_width,
                    table.sums_of(segment)};
    if (Optimizer::kSquares == Per::row) updated.v = sum_of_lanes(lane() == 0 ? squares[row] : 0);
    if (is_dry_run) {
      updated.weights = copied(widened, updated.weights, width);
      updated.momentum = copied(widened + widest, updated.momentum, width);
      updated.squares = copied(widened + 2 * widest, updated.squares, width);
    }
    Optimizer::update(updated, rates);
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

template <class T>
std::function<void()> plan(Gpu& gpu, const UpdateJob& job) {
  const Array partials = gpu.scratch({job.partial_count()}, DType::float64);
  const Array tables = uploaded(job.tables, partials.context());
  const Terms<T> terms{job.occurrences, tables.data<UpdatedTable>(), std::ssize(job.tables),
                       partials.writable<double>()};
  launch<kWarpThreads>(gpu, ceil_div(job.tables.back().last_occurrence, kPieceTerms),
                       SumPieces<T>{terms});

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
          UpdateRows<Optimizer, T>{terms, std::get<Hyperparameters<T>>(job.rates), job.dtype,
                                   job.stochastic_rounding, is_dry_run, teams, widest,
                                   scratch.writable<T>(), job.overflowing_segment});
    });
  };
  if (job.overflowing_segment) run(true);
  return [run, is_dry_run = job.is_dry_run] { run(is_dry_run); };
}

}  // namespace

std::function<void()> plan_update(Device& device, const UpdateJob& job) {
  Gpu& gpu = static_cast<Gpu&>(device);
  return job.dtype == DType::float64 ? plan<double>(gpu, job) : plan<float>(gpu, job);
}

}  // namespace widend::cuda

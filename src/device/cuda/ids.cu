// Checking and counting ids. Both use integer atomics, whose results do not depend on their order.
#include <bit>

#include "device/cuda/ids.h"

namespace widend::cuda {
namespace {

using Atomic = unsigned long long;

struct FindOutside {
  Ids ids;
  index_t low, high;
  Atomic* found;

  __device__ void operator()(index_t i) const {
    const index_t id = ids[i];
    const auto position = static_cast<Atomic>(i);
    if ((id < low || id > high) && position < *static_cast<volatile Atomic*>(found)) {
      atomicMin(found, position);
    }
  }
};

// A thread adds up runs in one band before it touches the shared count.
struct CountBands {
  static constexpr index_t kTile = 64 * kWarpThreads;

  Rows rows;
  index_t ids;
  int shift;
  Atomic* counts;

  __device__ void operator()(index_t tile) const {
    index_t band = 0;
    Atomic run = 0;
    const index_t last = min(ids, (tile + 1) * kTile);
    for (index_t i = tile * kTile + lane(); i < last; i += kWarpThreads) {
      const index_t row = rows[i];
      if (row == kNoRow) continue;
      if (row >> shift != band && run) {
        atomicAdd(counts + band, run);
        run = 0;
      }
      band = row >> shift;
      ++run;
    }
    if (run) atomicAdd(counts + band, run);
  }
};

struct CsrPositions {
  index_t* positions;
  const index_t* starts;
  const index_t* indices;
  index_t columns;

  __device__ void operator()(index_t row) const {
    for (index_t i = starts[row] + lane(); i < starts[row + 1]; i += kWarpThreads) {
      positions[i] = row * columns + indices[i];
    }
  }
};

}  // namespace

std::optional<index_t> Gpu::find_outside(const Array& ids, index_t low, index_t high) {
  if (ids.size() == 0) return std::nullopt;
  const Array found = scalar_array(ids.size(), DType::int64, ids.context());
  launch(*this, ids.size(), FindOutside{Ids(ids), low, high, found.writable<Atomic>()});
  index_t position;
  download(&position, found);
  return position < ids.size() ? std::optional(position) : std::nullopt;
}

std::vector<index_t> Gpu::count_bands(const Lookup& lookup, index_t band) {
  std::vector<index_t> counts(ceil_div(lookup.rows(), band));
  const Array sums = Array::zeros({{std::ssize(counts)}, DType::int64}, lookup.ids.context());
  launch<kWarpThreads>(*this, ceil_div(lookup.ids.size(), CountBands::kTile),
                       CountBands{Rows(lookup), lookup.ids.size(),
                                  std::countr_zero<std::uint64_t>(band), sums.writable<Atomic>()});
  download(counts.data(), sums);
  return counts;
}

void Gpu::csr_positions(const Array& out, const SparseParts& csr, index_t columns) {
  launch<kWarpThreads>(*this, csr.indptr.size() - 1,
                       CsrPositions{out.writable<index_t>(), csr.indptr.data<index_t>(),
                                    csr.indices.data<index_t>(), columns});
}

}  // namespace widend::cuda

#include "device/cpu/bare_loops.h"

#include "device/cpu/kernels/floats.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

index_t multiply_in_registers(index_t rounds, float* result) {
  constexpr index_t kSums = 6 * kPanelVectors;
  const Floats factor = in_every_lane(*result);
  Floats sums[kSums];
  WIDEND_UNROLL
  for (index_t k = 0; k < kSums / 2; ++k)
    sums[k] = in_every_lane(static_cast<float>(k)), sums[kSums / 2 + k] = sums[k] + 0.5f;
  for (index_t round = 0; round < rounds; ++round) {
    WIDEND_UNROLL
    for (index_t k = 0; k < kSums / 2; ++k) {
      sums[k] = multiply_add(sums[k], factor, factor);
      sums[kSums / 2 + k] = multiply_add(sums[kSums / 2 + k], factor, factor);
    }
  }
  WIDEND_UNROLL
  for (index_t k = 0; k < kSums / 2; ++k) *result += (sums[k] + sums[kSums / 2 + k])[0];
  return 2 * rounds * kSums * kFloatLanes;
}

// kWidth is the rows' width if their sums fit in the registers, and else 0.
template <index_t kWidth>
void add_rows_of(const BareSums job, index_t first, index_t last) {
  const index_t width = kWidth ? kWidth : job.width, vectors = width / kFloatLanes;
  const index_t ahead = rows_ahead(4 * width), picks = job.bounds[job.count];
  const auto fetch = [&](const float* row) {
    for (index_t c = 0; c < min(width, 128); c += 16)
      prefetch(reinterpret_cast<const std::byte*>(row + c));
  };
  for (index_t i = first; i < last; ++i) {
    Floats sums[(kWidth ? kWidth : kWidestBareRow) / kFloatLanes];
    for (index_t v = 0; v < vectors; ++v) sums[v] = Floats{};
    if (job.rate != 0 && i + ahead < job.count) {
      fetch(job.target + job.targets[i + ahead] * width);
      if (job.state)
        prefetch(reinterpret_cast<const std::byte*>(job.state + job.targets[i + ahead]));
    }
    for (index_t k = job.bounds[i]; k < job.bounds[i + 1]; ++k) {
      if (k + ahead < picks) fetch(job.source + job.picks[k + ahead] * width);
      const float* const row = job.source + job.picks[k] * width;
      for (index_t v = 0; v < vectors; ++v) sums[v] += load<Floats>(row + v * kFloatLanes);
    }
    float* const row = job.target + job.targets[i] * width;
    if (job.rate == 0) {
      for (index_t v = 0; v < vectors; ++v) store(row + v * kFloatLanes, sums[v]);
      continue;
    }
    float rate = job.rate;
    if (job.state) {
      Floats squares{};
      for (index_t v = 0; v < vectors; ++v) squares = multiply_add(sums[v], sums[v], squares);
      Vector<float, 4> fours[kFloatLanes / 4];
      store(fours, squares);
      for (index_t k = 1; k < kFloatLanes / 4; ++k) fours[0] += fours[k];
      const float total = (fours[0][0] + fours[0][1]) + (fours[0][2] + fours[0][3]);
      float& state = job.state[job.targets[i]];
      state += total / static_cast<float>(width);
      rate /= sqrt_lanes(state) + job.eps;
    }
    for (index_t v = 0; v < vectors; ++v) {
      store(row + v * kFloatLanes,
            multiply_add(sums[v], in_every_lane(-rate), load<Floats>(row + v * kFloatLanes)));
    }
  }
}

void add_bare_rows(const BareSums& job, index_t first, index_t last) {
  job.width == 64 ? add_rows_of<64>(job, first, last) : add_rows_of<0>(job, first, last);
}

}  // namespace

extern const BareKernels bare_table;
const BareKernels bare_table = {multiply_in_registers, add_bare_rows};

}  // namespace widend::cpu::WIDEND_ISA

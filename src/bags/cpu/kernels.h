// The bags' hot loops. As with device/cpu/kernels.h, everything under kernels/ is compiled once for
// each instruction set, and reached through this table.
#pragma once

#include "bags/common/jobs.h"
#include "device/cpu/kernels.h"

namespace widend::cpu {

// Segments [first, last) of an update, all in one table.
struct SegmentRun {
  const UpdateJob* job;
  const UpdatedTable* table;
  index_t first, last;
  const double* partials;
  double* scratch;  // Room for two rows, or four in a dry run, each rounded up to a cache line.
};

struct BagKernels {
  void (*pool_quantized)(const WeightedSums& job, Quantization quantization);
  void (*initial_row)(void* row, DType dtype, const InitialRows& initial, index_t key,
                      index_t width);

  // Sets `sums` to the gradient of the kPieceTerms sorted occurrences from `start`.
  void (*sum_piece)(double* sums, const UpdateJob& job, const UpdatedTable& table, index_t start);

  // Sets row g of `out` to the gradient of segment g, summed as one piece. Both are of `real`.
  void (*sum_gradients)(void* out, DType real, const SortedOccurrences& occurrences, index_t width);

  void (*update)(const SegmentRun& run);
};

const BagKernels& bag_kernels();

}  // namespace widend::cpu

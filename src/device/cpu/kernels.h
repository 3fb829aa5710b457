// The hot loops. Everything under kernels/ is compiled once for each instruction set, into its own
// namespace, and reached through this table. Each runs on one thread, and gives the same bits on
// every instruction set, except `multiply`, which fuses multiplies with adds where it can.
#pragma once

#include "device/cpu/isa.h"
#include "device/cpu/quicksort.h"
#include "device/cpu/random.h"
#include "device/lookup.h"
#include "device/weighted_sum.h"

namespace widend::cpu {

// Rows of `columns` elements, `stride` elements apart.
struct RowSource {
  const std::byte* data;
  DType dtype;
  index_t stride;
  index_t columns;
};

// Lines of `length` elements, one after another, each cut into `pieces` of `piece` elements.
struct LineSource {
  const std::byte* data;
  DType dtype;
  index_t length, piece, pieces;
};

// The most columns that a kernel sums at once: their accumulators stay in the first-level cache.
inline constexpr index_t kSumColumns = 1024;

// Sums of segments of rows, and where they go. Segment g adds the source rows at
// positions[starts[g]:ends[g]] to the target's row rows[g], or replaces that row.
struct SegmentSums {
  RowSource source;
  const index_t* positions;
  const index_t* starts;
  const index_t* ends;
  const index_t* rows;
  index_t count;
  std::byte* target;
  DType target_dtype;  // The source's, or the wide one.
  index_t target_stride;
  bool replace;
};

// How many addresses must follow the `rows` of WeightedSums. They are only prefetched.
inline constexpr index_t kRowLookahead = 48;

// Consecutive segments. Segment s has the next bounds[s + 1] - bounds[s] of `rows`.
struct WeightedSums {
  DType dtype;
  index_t width;
  const index_t* bounds;
  index_t segments;
  SegmentMode mode;
  void* out;
  index_t stride;
  bool unrounded;  // Whether `out` has the working dtype in place of `dtype`.
  const std::byte* const* rows;
  const void* weights;  // One of the working dtype for each of `rows`, or null.
};

struct Patches;
struct ProductTile;

struct Kernels {
  void (*convert)(DType to_dtype, void* to, DType from_dtype, const void* from, index_t count);

  // Turns ids into rows.
  void (*resolve)(index_t* rows, DType dtype, const void* ids, index_t count, IdRule rule);

  // The first position whose id is outside [low, high], or `count`.
  index_t (*find_outside)(DType dtype, const void* ids, index_t count, index_t low, index_t high);

  // Copies rows one after another, and zeros for kNoRow. `stream` writes past the caches.
  void (*gather)(std::byte* out, const std::byte* table, const index_t* rows, index_t count,
                 index_t row_bytes, bool stream);

  // The reverse of gather, for rows that all exist.
  void (*scatter)(std::byte* table, const std::byte* in, const index_t* rows, index_t count,
                  index_t row_bytes);

  // Sets `sums` (in the wide dtype) to the sum of `count` consecutive rows.
  void (*sum_rows)(void* sums, const RowSource& source, index_t count);

  // Sets `sums` (in the wide dtype) to the sums of the `count` pieces from number `first`.
  void (*sum_lines)(void* sums, const LineSource& source, index_t first, index_t count);

  void (*segment_sum)(const SegmentSums& job);

  // The address of each int32 or int64 id's row. Returns false, and gives an id row 0, if it is out
  // of range.
  bool (*locate)(const std::byte** addresses, DType dtype, const void* ids, index_t count,
                 const std::byte* table, index_t rows, index_t row_bytes);
  void (*weighted_segment_sum)(const WeightedSums& job);

  // memcpy, with whole lines written past the caches. Use it through device/cpu/streaming.h.
  void (*stream_copy)(std::byte* to, const std::byte* from, index_t bytes);

  SortKernels<std::int32_t> sort32;
  SortKernels<std::int64_t> sort64;

  // to[j * to_stride + i] = from[i * from_stride + j], for elements of `bytes`.
  void (*transpose)(std::byte* to, index_t to_stride, const std::byte* from, index_t from_stride,
                    index_t rows, index_t columns, index_t bytes);

  void (*random_blocks)(RandomWords& out, RandomStream stream, std::uint32_t further,
                        index_t count);

  // See device/cpu/products.h.
  void (*multiply)(const ProductTile& tile);
  void (*unfold)(float* to, index_t pitch, const Patches& patches, index_t rows, index_t columns);
};

const Kernels& kernels();

}  // namespace widend::cpu

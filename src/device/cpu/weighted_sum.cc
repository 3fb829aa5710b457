#include "device/cpu/weighted_sum.h"

namespace widend::cpu {
namespace {

DType output_dtype(const WeightedSums& job) {
  return job.unrounded ? working_dtype(job.dtype) : job.dtype;
}

std::byte* output_of(const WeightedSums& job, index_t segment) {
  return static_cast<std::byte*>(job.out) + segment * job.stride * size_of(output_dtype(job));
}

index_t segment_length(const WeightedSums& job, index_t segment) {
  return job.bounds[segment + 1] - job.bounds[segment];
}

void add_up_pieces(const WeightedSums& all, index_t segment, const Array& pieces) {
  const DType dtype = output_dtype(all);
  const auto divisor = segment_divisor<double>(all.mode, segment_length(all, segment));
  for (index_t column = 0; column < all.width; column += kSumColumns) {
    const index_t columns = min(kSumColumns, all.width - column);
    const std::byte* first = pieces.data() + column * size_of(pieces.dtype());
    double sums[kSumColumns];
    kernels().sum_rows(sums, {first, pieces.dtype(), all.width, columns}, pieces.shape()[0]);
    for (index_t c = 0; c < columns; ++c) sums[c] /= divisor;
    kernels().convert(dtype, output_of(all, segment) + column * size_of(dtype), DType::float64,
                      sums, columns);
  }
}

}  // namespace

bool sum_short_segments(const WeightedSums& all, index_t block, index_t first, index_t last,
                        SumBlock sum) {
  const index_t* bounds = all.bounds;
  const auto segment_from = [&](index_t size) {
    const auto before = [&](const index_t& start) {
      return start - bounds[0] + (&start - bounds) < size;
    };
    return std::partition_point(bounds, bounds + all.segments, before) - bounds;
  };
  const auto is_short = [&](index_t s) { return bounds[s + 1] - bounds[s] <= kPieceTerms; };
  bool skipped = false;
  for (index_t s = segment_from(first), end = segment_from(last), next; s < end; s = next) {
    next = s + 1;
    if (!is_short(s)) {
      skipped = true;
      continue;
    }
    while (next < end && is_short(next) && bounds[next + 1] - bounds[s] <= block) ++next;
    sum({all.dtype, all.width, bounds + s, next - s, all.mode, output_of(all, s), all.stride,
         all.unrounded});
  }
  return skipped;
}

void sum_long_segments(const WeightedSums& all, index_t block, SumBlock sum) {
  std::vector<index_t> segments, first_piece{0};
  for (index_t s = 0; s < all.segments; ++s) {
    const index_t length = segment_length(all, s);
    if (length <= kPieceTerms) continue;
    segments.push_back(s);
    first_piece.push_back(first_piece.back() + ceil_div(length, kPieceTerms));
  }
  const Array partials = scratch({first_piece.back(), all.width}, working_dtype(all.dtype));
  const index_t row_bytes = all.width * size_of(partials.dtype());
  std::byte* partial = partials.writable();
  parallel_for(first_piece.back(), ceil_div(block, kPieceTerms), [&](index_t piece, index_t end) {
    for (index_t count; piece < end; piece += count) {
      const index_t i = last_at_most(first_piece.data(), std::ssize(segments), piece);
      const index_t* bounds = all.bounds + segments[i];
      count = min(end, first_piece[i + 1]) - piece;
      index_t cuts[kIdBlock / kPieceTerms + 1];
      for (index_t k = 0; k <= count; ++k) {
        cuts[k] = min(bounds[0] + (piece + k - first_piece[i]) * kPieceTerms, bounds[1]);
      }
      sum({all.dtype, all.width, cuts, count, SegmentMode::sum, partial + piece * row_bytes,
           all.width, /*unrounded=*/true});
    }
  });
  parallel_for(std::ssize(segments), grain_for(4 * row_bytes), [&](index_t i, index_t end) {
    for (; i < end; ++i) {
      add_up_pieces(all, segments[i], partials.rows(first_piece[i], first_piece[i + 1]));
    }
  });
}

void CpuDevice::weighted_segment_sum(const Array& out, const SparseParts& csr, const Array& table) {
  readable(csr.indices);
  const index_t width = table.shape()[1], row_bytes = width * size_of(table.dtype());
  table.storage().fill(csr.indices.size(), row_bytes, [&](index_t i) {
    return table.address() + csr.indices.data<index_t>()[i] * row_bytes;
  });
  const WeightedSums all{
      table.dtype(),  width, csr.indptr.data<index_t>(), out.shape()[0], SegmentMode::sum,
      out.writable(), width};
  const auto sum = [&](WeightedSums job) {
    const index_t first = job.bounds[0], count = job.bounds[job.segments] - first;
    const std::byte* rows[kIdBlock + kRowLookahead];
    kernels().locate(rows, DType::int64, csr.indices.data<index_t>() + first, count,
                     table.address(), table.shape()[0], row_bytes);
    std::fill_n(rows + count, kRowLookahead, table.address());
    job.rows = rows;
    job.weights = csr.values.data() + first * size_of(csr.values.dtype());
    kernels().weighted_segment_sum(job);
  };
  const index_t task = weighted_sum_task_size(row_bytes), block = min(kIdBlock, task);
  std::atomic<bool> has_long_segments = false;
  parallel_for(csr.indices.size() + all.segments, task, [&](index_t first, index_t last) {
    if (sum_short_segments(all, block, first, last, sum)) has_long_segments = true;
  });
  if (has_long_segments) sum_long_segments(all, block, sum);
}

}  // namespace widend::cpu

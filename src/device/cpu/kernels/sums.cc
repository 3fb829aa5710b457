// Sums of rows in wide accumulators. The order of additions is fixed by the arguments alone.
#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// sums[i] += row[i].
template <class T>
WIDEND_INLINE void add_row(Wide<T>* __restrict sums, const T* __restrict row, index_t count) {
  index_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<T, float16>) {
    for (const index_t whole = count / 4 * 4; i < whole; i += 4) {
      const __m128 values = _mm_cvtph_ps(_mm_cvtsi64_si128(load<long long>(row + i)));
      store(sums + i, load<__m256d>(sums + i) + _mm256_cvtps_pd(values));
    }
  }
#endif
  for (; i < count; ++i) sums[i] += cast<Wide<T>>(row[i]);
}

template <class T>
WIDEND_INLINE void add_four_rows(Wide<T>* __restrict sums, const T* __restrict rows, index_t stride,
                                 index_t count) {
  WIDEND_KEEP_LOOP
  for (index_t i = 0; i < count; ++i) {
    using Term = std::conditional_t<sizeof(T) == 1, std::int16_t, Wide<T>>;
    const auto term = [&](index_t row) { return cast<Term>(rows[row * stride + i]); };
    if constexpr (sizeof(T) == 1) {
      sums[i] += static_cast<Term>(term(0) + term(1) + term(2) + term(3));
    } else {
      sums[i] = sums[i] + term(0) + term(1) + term(2) + term(3);
    }
  }
}

template <class T>
void sum_rows(Wide<T>* sums, const RowSource& source, index_t count) {
  const T* rows = reinterpret_cast<const T*>(source.data);
  const index_t columns = source.columns;
  // Narrow rows that touch each other are read several at a time, to fill the vectors.
  constexpr index_t kLanes = 64;
  const bool narrow = source.stride == columns && columns < kLanes / 2 && count >= 2 * kLanes;
  const index_t pack = narrow ? kLanes / columns : 1;
  index_t row = 0;
  for (index_t c = 0; c < columns; ++c) sums[c] = 0;
  if (narrow) {
    Wide<T> lanes[kLanes] = {};
    if (pack * columns == kLanes) {
      for (; row + pack <= count; row += pack) {
        prefetch_ahead(rows + row * columns, kLanes * sizeof(T));
        add_row(lanes, rows + row * columns, kLanes);
      }
    }
    for (; row + pack <= count; row += pack) add_row(lanes, rows + row * columns, pack * columns);
    for (index_t copy = 0; copy < pack; ++copy) {
      for (index_t c = 0; c < columns; ++c) sums[c] += lanes[copy * columns + c];
    }
  }
  if constexpr (!std::is_same_v<T, float16>) {
    // Four rows at a time keep more reads in flight. The order of the additions is the same.
    for (const index_t stride = source.stride; row + 4 <= count; row += 4) {
      add_four_rows(sums, rows + row * stride, stride, columns);
    }
  }
  for (; row < count; ++row) add_row(sums, rows + row * source.stride, columns);
}

// Bytes are added in 32 bits, a block at a time, since widening each to 64 is most of the work.
template <class T>
  requires(sizeof(T) == 1)
void sum_lines(Wide<T>* sums, const LineSource& source, index_t first, index_t count) {
  constexpr index_t kBlock = 512;
  for (index_t i = 0; i < count; ++i) {
    const index_t line = source.pieces == 1 ? first + i : (first + i) / source.pieces;
    const index_t start = (first + i - line * source.pieces) * source.piece;
    const T* terms = reinterpret_cast<const T*>(source.data) + line * source.length;
    sums[i] = 0;
    for (index_t at = start, end = min(start + source.piece, source.length); at < end;) {
      const index_t stop = min(end, at + kBlock);
      prefetch_ahead(terms + at, stop - at);
      std::int32_t sum = 0;
      for (; at < stop; ++at) sum += cast<std::int32_t>(terms[at]);
      sums[i] += sum;
    }
  }
}

// Reading at four distant addresses at once keeps more of memory busy than one stream does.
template <class T>
  requires(sizeof(T) > 1)
void sum_lines(Wide<T>* sums, const LineSource& source, index_t first, index_t count) {
  constexpr index_t kStreams = 4, kLanes = 16;
  const T* data = reinterpret_cast<const T*>(source.data);
  const index_t apart = ceil_div(count, kStreams);
  for (index_t i = 0; i < apart; ++i) {
    const T* terms[kStreams];
    index_t lengths[kStreams], common = source.length;
    for (index_t s = 0; s < kStreams; ++s) {
      const index_t piece = first + min(i + s * apart, count - 1);
      const index_t line = source.pieces == 1 ? piece : piece / source.pieces;
      const index_t start = (piece - line * source.pieces) * source.piece;
      terms[s] = data + line * source.length + start;
      lengths[s] = min(source.piece, source.length - start);
      common = min(common, lengths[s]);
    }
    Wide<T> lanes[kStreams][kLanes] = {};
    index_t done = 0;
    for (; done + kLanes <= common; done += kLanes) {
      WIDEND_UNROLL
      for (index_t s = 0; s < kStreams; ++s) {
        prefetch(reinterpret_cast<const std::byte*>(terms[s] + done) + kKiB);
        add_row(lanes[s], terms[s] + done, kLanes);
      }
    }
    for (index_t s = 0; s < kStreams && i + s * apart < count; ++s) {
      for (index_t at = done; at < lengths[s]; at += kLanes) {
        add_row(lanes[s], terms[s] + at, min(kLanes, lengths[s] - at));
      }
      WIDEND_UNROLL
      for (index_t half = kLanes / 2; half > 0; half /= 2) {
        for (index_t c = 0; c < half; ++c) lanes[s][c] += lanes[s][half + c];
      }
      sums[i + s * apart] = lanes[s][0];
    }
  }
}

// kColumns is the number of columns if that is known, else 0.
template <class T, class Target, index_t kColumns>
void segment_sum(const SegmentSums& job) {
  const index_t columns = kColumns ? kColumns : job.source.columns;
  const index_t row_bytes = columns * index_t{sizeof(T)};
  const index_t ahead = rows_ahead(row_bytes);
  const auto source = [&](index_t at) {
    return reinterpret_cast<const T*>(job.source.data) + job.positions[at] * job.source.stride;
  };
  const auto target = [&](index_t segment) {
    return reinterpret_cast<Target*>(job.target) + job.rows[segment] * job.target_stride;
  };

  // A second cursor runs through the same segments, `ahead` rows in front, and only prefetches.
  index_t next_segment = 0;
  index_t next = 0;
  index_t next_end = 0;
  const auto prefetch_next = [&] {
    if (next == next_end) {
      if (next_segment == job.count) return;
      next = job.starts[next_segment];
      next_end = job.ends[next_segment];
      if (!job.replace) {
        prefetch_row(reinterpret_cast<std::byte*>(target(next_segment)), columns * sizeof(Target));
      }
      ++next_segment;
    }
    prefetch_row(reinterpret_cast<const std::byte*>(source(next++)), row_bytes);
  };
  for (index_t i = 0; i < ahead; ++i) prefetch_next();

  alignas(kLine) Wide<T> sums[kColumns ? kColumns : kSumColumns];
  for (index_t segment = 0; segment < job.count; ++segment) {
    index_t at = job.starts[segment];
    if (job.replace) {
      prefetch_next();
      convert_run(sums, source(at++), columns);
    } else {
      convert_run(sums, target(segment), columns);
    }
    for (const index_t end = job.ends[segment]; at < end; ++at) {
      prefetch_next();
      add_row(sums, source(at), columns);
    }
    convert_run(target(segment), sums, columns);
  }
}

template <class T, class Target>
void segment_sum(const SegmentSums& job) {
  job.source.columns == 1 ? segment_sum<T, Target, 1>(job) : segment_sum<T, Target, 0>(job);
}

}  // namespace

void sum_rows(void* sums, const RowSource& source, index_t count) {
  with_type(source.dtype,
            [&]<class T>() { sum_rows<T>(static_cast<Wide<T>*>(sums), source, count); });
}

void sum_lines(void* sums, const LineSource& source, index_t first, index_t count) {
  with_type(source.dtype,
            [&]<class T>() { sum_lines<T>(static_cast<Wide<T>*>(sums), source, first, count); });
}

void segment_sum(const SegmentSums& job) {
  with_type(job.source.dtype, [&]<class T>() {
    using WideStored = std::conditional_t<kIsFloat<T>, double, std::int64_t>;
    job.target_dtype == job.source.dtype ? segment_sum<T, T>(job) : segment_sum<T, WideStored>(job);
  });
}

}  // namespace widend::cpu::WIDEND_ISA

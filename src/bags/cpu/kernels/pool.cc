// Pooling bags of rows. A bag's sum stays in registers, for a tile of up to eight vectors of
// columns at a time, and each row that is added asks for a later one.
#include "bags/cpu/kernels/lanes.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// Reads the columns of one row.
template <class T>
struct RowReader {
  static constexpr index_t kBits = 8 * sizeof(T);

  WIDEND_INLINE RowReader(const std::byte* row, index_t) : row(reinterpret_cast<const T*>(row)) {}

  template <index_t kLanes>
  WIDEND_INLINE auto at(index_t column) const {
    return load_lanes<kLanes>(row + column);
  }

  const T* row;
};

template <int kCodeBits>
struct RowReader<Codes<kCodeBits>> {
  static constexpr index_t kBits = kCodeBits;

  WIDEND_INLINE RowReader(const std::byte* row, index_t width) : row(row) {
    const auto first = Codes<kBits>::number(row, width, 0);
    const auto second = Codes<kBits>::number(row, width, 1);
    scale = load_lanes<1>(&first);
    bias = load_lanes<1>(&second);
  }

  // The scale and the bias follow the codes, so these loads stay within the row.
  template <index_t kLanes>
  WIDEND_INLINE auto at(index_t column) const {
    return load_codes<kLanes, kBits>(row, column) * scale + bias;
  }

  const std::byte* row;
  float scale, bias;
};

// Pools columns [column, column + columns) of bags [first, last): see for_each_tile.
template <class Stored, index_t kLanes, index_t kVectors>
[[gnu::noinline, gnu::flatten]] void pool_tile(const BagRun& run, index_t first, index_t last,
                                               index_t column, index_t columns) {
  using Out = Looked<Stored>;
  using T = Compute<Out>;
  using Reader = RowReader<Stored>;
  constexpr index_t kLines = ceil_div(kLanes * kVectors * Reader::kBits, 8 * kLine);
  const auto place = [=](index_t k) {
    return column + (k < kVectors - 1 ? k * kLanes : columns - kLanes);
  };
  const index_t width = run.width, first_byte = column * Reader::kBits / 8;
  const bool has_numbers = kIsCodes<Stored> && column + columns == width;
  const index_t last_byte =
      (has_numbers ? run.format.row_bytes(width) : (column + columns) * Reader::kBits / 8) - 1;
  const auto ask_for = [=](const std::byte* row) {
    WIDEND_UNROLL
    for (index_t k = 0; k < kLines; ++k) prefetch(row + first_byte + k * kLine);
    prefetch(row + last_byte);
  };
  constexpr index_t kAhead = min(kPoolLookahead, 128 / kLines);
  const std::byte* const* rows = run.rows;
  for (index_t i = 0; first == 0 && i < kAhead; ++i) ask_for(rows[i]);

  const T* const weights = static_cast<const T*>(run.weights);
  const Pooling pooling = run.pooling;
  const index_t out_size = run.unrounded ? sizeof(T) : sizeof(Out);
  for (index_t bag = first, i = run.bounds[first] - run.bounds[0]; bag < last; ++bag) {
    const index_t length = run.bounds[bag + 1] - run.bounds[bag], end = i + length;
    std::byte* const out = static_cast<std::byte*>(run.out) + bag * run.stride * out_size;
    for (index_t at = 0; at < kLanes * kVectors * index_t{sizeof(Out)}; at += kLine) {
      prefetch(out + (2 * run.stride + column) * out_size + at);
    }
    Lanes<T, kLanes> sums[kVectors] = {};
    const auto add = [&](auto weighted) {
      for (; i < end; ++i) {
        ask_for(rows[i + kAhead]);
        const Reader row(rows[i], width);
        WIDEND_UNROLL
        for (index_t k = 0; k < kVectors; ++k)
          sums[k] += weighted(row.template at<kLanes>(place(k)));
      }
    };
    weights ? add([&](auto x) { return weights[i] * x; }) : add([](auto x) { return x; });
    if (pooling != Pooling::sum && length > 1) {
      const T divisor = pool_divisor<T>(pooling, length);
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) sums[k] /= divisor;
    }
    const auto write = [&]<class To>(To* to) {
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) store_lanes(to + place(k), sums[k]);
    };
    run.unrounded ? write(reinterpret_cast<T*>(out)) : write(reinterpret_cast<Out*>(out));
  }
}

template <class Stored>
void pool(const BagRun& run) {
  constexpr index_t kWidest = kLanesOf<Compute<Looked<Stored>>>, kMostVectors = 8;
  // Rows of several tiles are taken a few at a time, while their pages are still open in memory.
  const index_t at_once = run.width > kWidest * kMostVectors ? 16 : INT64_MAX;
  for (index_t first = 0, last; first < run.bags; first = last) {
    for (last = first + 1; last < run.bags && run.bounds[last] - run.bounds[first] < at_once;)
      ++last;
    const auto tile = [&]<index_t kLanes, index_t kVectors>(index_t column, index_t columns) {
      pool_tile<Stored, kLanes, kVectors>(run, first, last, column, columns);
    };
    for_each_tile<kWidest, kMostVectors>(run.width, tile);
  }
}

}  // namespace

bool locate(const std::byte** __restrict addresses, DType dtype, const void* ids, index_t count,
            const Feature& feature, index_t row_bytes) {
  const auto run = [=, table = feature.table, rows = feature.rows](const auto* __restrict list) {
    index_t outside = 0;
    for (index_t i = 0; i < count; ++i) {
      const index_t id = list[i], bad = (id < 0) | (id >= rows);
      addresses[i] = table + (id & (bad - 1)) * row_bytes;
      outside |= bad;
    }
    return outside == 0;
  };
  return dtype == DType::int64 ? run(static_cast<const index_t*>(ids))
                               : run(static_cast<const int*>(ids));
}

void pool(const BagRun& run) {
  run.format.with_stored([&]<class Stored>() { pool<Stored>(run); });
}

void initial_row(void* row, DType dtype, const InitialRows& initial, index_t key, index_t width) {
  with_float(dtype, [&]<class T>() { initial.write_row(static_cast<T*>(row), key, width); });
}

}  // namespace widend::cpu::WIDEND_ISA

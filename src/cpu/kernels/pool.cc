// Pooling bags of rows. A bag's sum stays in registers, for a tile of up to eight vectors of
// columns at a time, and each row that is added asks for a later one.
#include "cpu/kernels/lanes.h"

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
    using Packed = std::conditional_t<kBits == 8 || kLanes == 8, std::uint64_t, std::uint32_t>;
    const auto bit = static_cast<std::uint64_t>(column) * kBits;
    return unpack_lanes<kLanes, kBits>(load<Packed>(row + bit / 8) >> bit % 8) * scale + bias;
  }

  const std::byte* row;
  float scale, bias;
};

// Pools columns [column, column + columns). kVectors may cover more than that: the later ones then
// overlap, so that no width needs a tail loop.
template <class Stored, index_t kLanes, index_t kVectors>
void pool_tile(const BagRun& run, index_t column, index_t columns) {
  using Out = Looked<Stored>;
  using T = Compute<Out>;
  using Reader = RowReader<Stored>;
  constexpr index_t kTileBytes = ceil_div(kLanes * kVectors * Reader::kBits, 8);
  index_t places[kVectors];
  for (index_t k = 0; k < kVectors; ++k) {
    places[k] = column + (k < kVectors / 2 ? k * kLanes : lesser(k * kLanes, columns - kLanes));
  }
  const index_t width = run.width, first_byte = column * Reader::kBits / 8;
  const index_t last_byte =
      (kIsCodes<Stored> && column + columns == width ? run.format.row_bytes(width)
                                                     : (column + columns) * Reader::kBits / 8) -
      1;
  const auto ask_for = [=](const std::byte* row) {
    for (index_t at = 0; at < kTileBytes; at += kLine) {
      prefetch(row + (at < kTileBytes / 2 ? first_byte + at : lesser(first_byte + at, last_byte)));
    }
    prefetch(row + last_byte);
  };
  constexpr index_t kAhead = lesser(kPoolLookahead, 96 / ceil_div(kTileBytes, kLine));
  const std::byte* const* rows = run.rows;
  for (index_t i = 0; i < kAhead; ++i) ask_for(rows[i]);

  static constexpr T kOne = 1;
  const T* weights = run.weights ? static_cast<const T*>(run.weights) : &kOne;
  const index_t weight_step = run.weights != nullptr;
  const Pooling pooling = run.pooling;
  for (index_t bag = 0, i = 0; bag < run.bags; ++bag) {
    const index_t length = run.bounds[bag + 1] - run.bounds[bag];
    Lanes<T, kLanes> sums[kVectors] = {};
    for (const index_t end = i + length; i < end; ++i, weights += weight_step) {
      ask_for(rows[i + kAhead]);
      const Reader row(rows[i], width);
      const T weight = *weights;
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) sums[k] += weight * row.template at<kLanes>(places[k]);
    }
    if (pooling != Pooling::sum && length > 1) {
      const T divisor = pool_divisor<T>(pooling, length);
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k) sums[k] /= divisor;
    }
    const auto write = [&]<class To>(To* out) {
      WIDEND_UNROLL
      for (index_t k = 0; k < kVectors; ++k)
        store_lanes(out + bag * run.stride + places[k], sums[k]);
    };
    run.unrounded ? write(static_cast<T*>(run.out)) : write(static_cast<Out*>(run.out));
  }
}

template <class Stored>
void pool(const BagRun& run) {
  constexpr index_t kLanes = kLanesOf<Compute<Looked<Stored>>>;
  const index_t width = run.width;
  if (width < kLanes) {
    if constexpr (kLanes == 8) {
      if (width >= 4) return pool_tile<Stored, 4, 2>(run, 0, width);
    }
    if (width == 1) return pool_tile<Stored, 1, 1>(run, 0, width);
    return pool_tile<Stored, 1, 4>(run, 0, width);
  }
  for (index_t done = 0; done < width; done += 8 * kLanes) {
    const index_t column = lesser(done, width - kLanes);
    const index_t columns = lesser(8 * kLanes, width - column);
    const auto tile = columns > 4 * kLanes   ? pool_tile<Stored, kLanes, 8>
                      : columns > 2 * kLanes ? pool_tile<Stored, kLanes, 4>
                      : columns > kLanes     ? pool_tile<Stored, kLanes, 2>
                                             : pool_tile<Stored, kLanes, 1>;
    tile(run, column, columns);
  }
}

}  // namespace

void pool(const BagRun& run) {
  run.format.with_stored([&]<class Stored>() { pool<Stored>(run); });
}

void initial_row(void* row, DType dtype, const InitialRows& initial, index_t key, index_t width) {
  with_float(dtype, [&]<class T>() { initial.write_row(static_cast<T*>(row), key, width); });
}

}  // namespace widend::cpu::WIDEND_ISA

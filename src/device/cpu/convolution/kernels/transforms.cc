// Packing filters, and the transforms of Winograd's minimal filtering for 3 x 3 windows.
#include "device/cpu/convolution/kernels/bands.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

template <index_t kRows, index_t kColumns>
struct Coefficients {
  static constexpr index_t rows = kRows, columns = kColumns;

  float at[kRows][kColumns] = {};

  constexpr Coefficients<kColumns, kRows> transposed() const {
    Coefficients<kColumns, kRows> result;
    for (index_t i = 0; i < kRows * kColumns; ++i)
      result.at[i % kColumns][i / kColumns] = at[i / kColumns][i % kColumns];
    return result;
  }
};

// Toom-Cook: polynomials are evaluated at these points and at infinity, multiplied there, and
// interpolated. Points near 1 in size round several times less than the usual 0, 1 and 2.
template <index_t kSide>
struct ToomCook {
  static constexpr index_t kPoints = kSide + 1;

  Coefficients<kSide + 2, kSide + 2> image;
  Coefficients<kSide + 2, 3> filter;
  Coefficients<kSide + 2, kSide> feature;

  constexpr ToomCook() {
    constexpr double kNear = kSide == 2 ? 1 : 0.625, points[] = {0, kNear, -kNear, 1.5, -1.5};
    for (index_t i = 0; i <= kPoints; ++i) {
      // The polynomial whose roots are all the other points, and its value at this one.
      double polynomial[kSide + 2] = {1}, value = 1;
      for (index_t j = 0; j < kPoints; ++j) {
        if (j == i) continue;
        for (index_t k = kSide + 1; k >= 0; --k)
          polynomial[k] = (k > 0 ? polynomial[k - 1] : 0) - points[j] * polynomial[k];
        if (i < kPoints) value *= points[i] - points[j];
      }
      double power = 1;
      for (index_t k = 0; k < kSide + 2; ++k) {
        image.at[i][k] = static_cast<float>(polynomial[k]);
        if (k < 3) filter.at[i][k] = static_cast<float>(i < kPoints ? power / value : k == 2);
        if (k < kSide) feature.at[i][k] = static_cast<float>(i < kPoints ? power : k == kSide - 1);
        if (i < kPoints) power *= points[i];
      }
    }
  }
};

template <index_t kSide>
struct Transforms {
  static constexpr ToomCook<kSide> kAll{};
  static constexpr auto kImage = kAll.image;
  static constexpr auto kFilter = kAll.filter;
  static constexpr auto kFeature = kAll.feature;
  static constexpr auto kToFeature = kFeature.transposed();
  static constexpr auto kToFilter = kFilter.transposed();
};

template <index_t kCount>
WIDEND_INLINE Floats combine(const float (&factors)[kCount], const Floats (&terms)[kCount]) {
  Floats sum{};
  bool is_first = true;
  WIDEND_UNROLL
  for (index_t k = kCount - 1; k >= 0; --k) {
    if (factors[k] == 0) continue;
    sum = is_first           ? terms[k] * factors[k]
          : factors[k] == 1  ? sum + terms[k]
          : factors[k] == -1 ? sum - terms[k]
                             : multiply_add(terms[k], in_every_lane(factors[k]), sum);
    is_first = false;
  }
  return sum;
}

// Calls put(i, j, y) with each element of M x M^T, where get(i, j) gives those of x.
template <const auto& kMatrix, class Get, class Put>
WIDEND_INLINE void transform(const Get& get, const Put& put) {
  constexpr index_t kOut = kMatrix.rows, kIn = kMatrix.columns;
  Floats half[kOut][kIn];
  WIDEND_UNROLL
  for (index_t j = 0; j < kIn; ++j) {
    Floats column[kIn];
    WIDEND_UNROLL
    for (index_t i = 0; i < kIn; ++i) column[i] = get(i, j);
    WIDEND_UNROLL
    for (index_t i = 0; i < kOut; ++i) half[i][j] = combine(kMatrix.at[i], column);
  }
  WIDEND_UNROLL
  for (index_t i = 0; i < kOut; ++i) {
    WIDEND_UNROLL
    for (index_t j = 0; j < kOut; ++j) put(i, j, combine(kMatrix.at[j], half[i]));
  }
}

// From a band's copy, in which tiles are kSide columns apart.
template <const auto& kMatrix, index_t kSide>
[[gnu::noinline]] void transform_tiles(const TileRow to, const Floats* from, index_t pitch,
                                       index_t tiles, const Band& band) {
  const index_t vectors = ceil_div(band.channels, kFloatLanes), channel = band.channel;
  for (index_t t = 0; t < tiles; ++t) {
    for (index_t v = 0; v < vectors; ++v) {
      const Floats* const source = from + t * kSide * vectors + v;
      float* target = to.data + t * to.stride + channel + v * kFloatLanes;
      transform<kMatrix>([&](index_t i, index_t j) { return source[(i * pitch + j) * vectors]; },
                         [&](index_t, index_t, Floats y) {
                           store(target, y);
                           prefetch(reinterpret_cast<const std::byte*>(target + to.stride));
                           target += to.plane;
                         });
    }
  }
}

WIDEND_INLINE bool are_all_zero(Floats x) {
  bool all = true;
  for (index_t k = 0; k < kFloatLanes; ++k) all &= x[k] == 0;
  return all;
}

template <index_t kSide>
[[gnu::noinline]] bool restore_tiles(Floats* to, index_t pitch, const TileRow from, index_t tiles,
                                     const Band& band) {
  const index_t vectors = ceil_div(band.channels, kFloatLanes), channel = band.channel;
  Floats probe{};  // Infinities and NaN make it NaN.
  for (index_t t = 0; t < tiles; ++t) {
    for (index_t v = 0; v < vectors; ++v) {
      const float* const source = from.data + t * from.stride + channel + v * kFloatLanes;
      Floats* const target = to + t * kSide * vectors + v;
      Floats total{};
      transform<Transforms<kSide>::kToFeature>(
          [&](index_t i, index_t j) {
            const float* const element = source + (i * (kSide + 2) + j) * from.plane;
            prefetch(reinterpret_cast<const std::byte*>(element + from.stride));
            return load<Floats>(element);
          },
          [&](index_t i, index_t j, Floats y) { total += target[(i * pitch + j) * vectors] = y; });
      probe += total - total;
    }
  }
  return are_all_zero(probe);
}

// Rounding carries about 1e-7 of the largest value in a tile into all of its results.
constexpr float kWidestRatio = 1024;

// The larger tiles add pixels from outside a window, and take them away again. Each window holds a
// whole block of 2 x 2 pixels, so its own size is at least that of a block. Only the first `rows`
// and `columns` reach the image.
bool has_even_tiles(const Floats* pixels, index_t pitch, index_t vectors, index_t rows,
                    index_t columns) {
  float least[3] = {}, most[3] = {};  // Of the blocks in the last three columns.
  for (index_t column = 0; column < pitch / 2; ++column) {
    float &low = least[column % 3], &high = most[column % 3];
    low = __builtin_inff(), high = 0;
    for (index_t row = 0; row < min(6, rows) && 2 * column < columns; row += 2) {
      const Floats* const block = pixels + (row * pitch + 2 * column) * vectors;
      const auto larger = [](auto a, auto b) { return a > b ? a : b; };
      const auto size = [](Floats x) { return bits_as<LaneMask>(x) & INT32_MAX; };
      LaneMask sizes{};
      for (index_t v = 0; v < 2 * vectors; ++v)
        sizes = larger(sizes, larger(size(block[v]), size(block[pitch * vectors + v])));
      Vector<std::int32_t, 4> fours[kFloatLanes / 4];
      store(fours, sizes);
      for (index_t k = 1; k < kFloatLanes / 4; ++k) fours[0] = larger(fours[0], fours[k]);
      const auto own = bits_as<float>(
          larger(larger(fours[0][0], fours[0][1]), larger(fours[0][2], fours[0][3])));
      high = larger(high, own);
      if (own < low) low = own;
    }
    if (column < 2 || column % 2 == 1) continue;
    for (const float own : least) {
      if (own * kWidestRatio < most[0] || own * kWidestRatio < most[1] ||
          own * kWidestRatio < most[2])
        return false;
    }
  }
  return true;
}

template <class Body>
WIDEND_INLINE auto with_side(index_t side, const Body& body) {
  return side == 2 ? body.template operator()<2>() : body.template operator()<4>();
}

}  // namespace

void pack_panel(float* to, index_t tap_stride, const Filters& filters, index_t group, index_t first,
                index_t side) {
  const index_t taps = filters.taps, channels = filters.channels;
  const index_t count = min(kPanel, filters.filters - first);
  // Channels with one tap are taken in runs, as the taps of one channel otherwise are.
  const index_t together = taps == 1 && filters.channel_stride == 1 ? kMostPixelTaps : 1;
  for (index_t channel = 0; channel < channels; channel += together) {
    for (index_t done = 0; done < count; done += kFloatLanes) {
      const index_t filter = first + done, run = min(together, channels - channel) * taps;
      Floats values[kMostPixelTaps];
      gather_lanes(values, 1,
                   filters.data + group * filters.filters * channels * taps +
                       filter * filters.filter_stride + channel * filters.channel_stride,
                   filters.filter_stride, count - done, run);
      const Floats scale =
          filters.scale ? load_first(filters.scale + group * filters.filters + filter, count - done)
                        : in_every_lane(1);
      const auto tap = [&](index_t t) {
        return scale * values[filters.is_flipped && taps > 1 ? taps - 1 - t : t];
      };
      float* target = to + channel * kPanel + done;
      if (side == 0) {
        for (index_t t = 0; t < run; ++t)
          store(target + t * (taps > 1 ? tap_stride : kPanel), tap(t));
        continue;
      }
      with_side(side, [&]<index_t kSide>() {
        transform<Transforms<kSide>::kFilter>(
            [&](index_t i, index_t j) { return tap(3 * i + j); },
            [&](index_t, index_t, Floats y) { store(target, y), target += tap_stride; });
      });
    }
  }
}

bool transform_images(const TileRow& to, const Images& from, const Band& band, index_t left,
                      index_t tiles, float* room) {
  const index_t pitch = tiles * to.side + 2;
  Floats* const pixels = as_vectors(room);
  read_band(pixels, from, band, left, pitch);
  with_side(to.side, [&]<index_t kSide>() {
    transform_tiles<Transforms<kSide>::kImage, kSide>(to, pixels, pitch, tiles, band);
  });
  return to.side == 2 || has_even_tiles(pixels, pitch, ceil_div(band.channels, kFloatLanes),
                                        from.height - band.row, from.width - left);
}

void transform_features(const TileRow& to, const Images& from, const Band& band, float* room) {
  const index_t tiles = ceil_div(from.width, to.side), pitch = tiles * to.side;
  read_band(as_vectors(room), from, band, 0, pitch);
  with_side(to.side, [&]<index_t kSide>() {
    transform_tiles<Transforms<kSide>::kFeature, kSide>(to, as_vectors(room), pitch, tiles, band);
  });
}

bool restore_features(const Images& to, const Band& band, const TileRow& from,
                      const Epilogue& epilogue, float* room) {
  const index_t tiles = ceil_div(to.width, from.side), pitch = tiles * from.side;
  const bool is_finite = with_side(from.side, [&]<index_t kSide>() {
    return restore_tiles<kSide>(as_vectors(room), pitch, from, tiles, band);
  });
  write_band(to, band, as_vectors(room), pitch, epilogue);
  return is_finite;
}

bool restore_filter(float* to, const TileRow& from, index_t channels) {
  Floats probe{}, sizes[9] = {};
  for (index_t channel = 0; channel < channels; channel += kFloatLanes) {
    Floats taps[9];
    with_side(from.side, [&]<index_t kSide>() {
      transform<Transforms<kSide>::kToFilter>(
          [&](index_t i, index_t j) {
            return load<Floats>(from.data + (i * (kSide + 2) + j) * from.plane + channel);
          },
          [&](index_t i, index_t j, Floats y) { taps[3 * i + j] = y, probe += y - y; });
    });
    for (index_t t = 0; t < 9; ++t) {
      const auto size = bits_as<Floats>(bits_as<LaneMask>(taps[t]) & INT32_MAX);
      sizes[t] = size > sizes[t] ? size : sizes[t];
    }
    scatter_lanes(to + 9 * channel, 9, channels - channel, taps, 1, 9, [](Floats x) { return x; });
  }
  float least = __builtin_inff(), most = 0;
  for (const Floats& size : sizes) {
    float own = 0;
    for (index_t k = 0; k < kFloatLanes; ++k) own = size[k] > own ? size[k] : own;
    least = own < least ? own : least, most = own > most ? own : most;
  }
  return are_all_zero(probe) && least * kWidestRatio >= most;
}

}  // namespace widend::cpu::WIDEND_ISA

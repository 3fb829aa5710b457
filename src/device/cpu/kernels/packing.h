// Copying a chunk of a product's right factor into panels, in the order in which it is read.
#pragma once

#include "device/cpu/kernels/floats.h"
#include "device/cpu/products.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// A panel has kPanel columns. The last vector of a row is filled up with zeros.
struct Panels {
  float* data;
  index_t row_stride, panel_stride;

  WIDEND_INLINE float* at(index_t row, index_t column) const {
    return data + column / kPanel * panel_stride + row * row_stride + column % kPanel;
  }
};

void pack_rows(Panels to, const float* from, index_t stride, index_t rows, index_t columns) {
  const index_t whole = columns - columns % kFloatLanes;
  for (index_t i = 0; i < rows; ++i, from += stride) {
    for (index_t j = 0; j < whole; j += kFloatLanes) {
      if (j % 16 == 0 && i + 4 < rows)
        prefetch(reinterpret_cast<const std::byte*>(from + 4 * stride + j));
      store(to.at(i, j), load<Floats>(from + j));
    }
    if (whole == columns) continue;
    float* const last = to.at(i, whole);
    store(last, Floats{});
    WIDEND_KEEP_LOOP
    for (index_t j = whole; j < columns; ++j) last[j - whole] = from[j];
  }
}

// From a matrix whose columns are contiguous.
void pack_columns(Panels to, const float* from, index_t stride, index_t rows, index_t columns) {
  using Four = Vector<float, 4>;
  for (index_t j = 0; j < round_up(columns, kFloatLanes); j += 4) {
    float* const target = to.at(0, j);
    const float* const source = from + min(j, columns - 1) * stride;
    index_t i = 0;
    for (; j + 4 <= columns && i + 4 <= rows; i += 4) {
      Four square[4];
      WIDEND_UNROLL
      for (index_t k = 0; k < 4; ++k) square[k] = load<Four>(source + k * stride + i);
      if (j + 8 <= columns)
        prefetch(reinterpret_cast<const std::byte*>(source + (4 + i / 4 % 4) * stride + i));
      interleave<0, 1, 2, 3>(square);
      WIDEND_UNROLL
      for (index_t k = 0; k < 4; ++k) store(target + (i + k) * to.row_stride, square[k]);
    }
    for (; i < rows; ++i) {
      for (index_t k = 0; k < 4; ++k)
        target[i * to.row_stride + k] = j + k < columns ? source[k * stride + i] : 0;
    }
  }
}

template <int... kLane>
WIDEND_INLINE Floats even_lanes(Floats low, Floats high, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(low, high, 2 * kLane...);
}

template <int... kLane>
WIDEND_INLINE LaneMask lane_numbers(std::integer_sequence<int, kLane...>) {
  return LaneMask{kLane...};
}

// Where the first tap of each of some columns is.
struct WindowCorners {
  index_t offset[kMostTileColumns], z[kMostTileColumns], y[kMostTileColumns], x[kMostTileColumns];
  // A vector's columns are runs of evenly spaced pixels, such as the end of one row and the start
  // of the next. A run's `start` is where lane 0 would be if the run went back that far.
  struct Runs {
    static constexpr index_t kMost = 4;
    index_t count;  // Or 0, if the pixels are better loaded one by one.
    index_t start[kMost], lowest, highest;
    std::int32_t first_lane[kMost];
  } runs[kMostTileColumns / kFloatLanes];
  bool
      is_interior[kMostTileColumns / kFloatLanes];  // Whether all its windows are inside the image.

  WIDEND_INLINE WindowCorners(const Patches& patches, index_t columns) {
    const auto [deep, down, across] = patches.windows->axes;
    const auto is_inside = [](const WindowAxis& axis, index_t position) {
      return axis.holds(axis.at(position, 0)) && axis.holds(axis.at(position, axis.taps - 1));
    };
    const index_t line = patches.first_column / across.positions, slab = line / down.positions;
    index_t at_x = patches.first_column % across.positions, at_y = line % down.positions;
    index_t at_z = slab % deep.positions, sample = slab / deep.positions;
    for (bool& own : is_interior) own = false;
    for (index_t j = 0; j < columns; at_x = 0) {
      const index_t count = min(columns - j, across.positions - at_x);
      const index_t own_z = deep.at(at_z, 0), own_y = down.at(at_y, 0);
      const index_t row =
          ((sample * patches.channels * deep.size + own_z) * down.size + own_y) * across.size;
      for (index_t k = 0, own_x = across.at(at_x, 0); k < count; ++k, own_x += across.step)
        z[j + k] = own_z, y[j + k] = own_y, x[j + k] = own_x, offset[j + k] = row + own_x;
      for (index_t k = round_up(j, kFloatLanes) - j;
           k + kFloatLanes <= count && is_inside(deep, at_z) && is_inside(down, at_y);
           k += kFloatLanes) {
        is_interior[(j + k) / kFloatLanes] =
            is_inside(across, at_x + k) && is_inside(across, at_x + k + kFloatLanes - 1);
      }
      j += count;
      if (++at_y < down.positions) continue;
      at_y = 0;
      if (++at_z < deep.positions) continue;
      at_z = 0, ++sample;
    }
    for (index_t j = columns; j % kFloatLanes != 0; ++j)  // No tap of these is inside the image.
      z[j] = INT64_MIN / 2, y[j] = x[j] = 0, offset[j] = offset[j - 1] + across.step;
    for (index_t j = 0; j < columns; j += kFloatLanes) {
      Runs& own = runs[j / kFloatLanes];
      own.count = across.step <= 2, own.start[0] = own.lowest = own.highest = offset[j];
      for (std::int32_t k = 1; k < kFloatLanes && own.count > 0 && !is_interior[j / kFloatLanes];
           ++k) {
        const index_t start = offset[j + k] - k * across.step;
        if (start == own.start[own.count - 1]) continue;
        if (own.count == min(Runs::kMost, kFloatLanes / 2)) {
          own.count = 0;
          break;
        }
        own.first_lane[own.count] = k, own.start[own.count++] = start;
        own.lowest = min(own.lowest, start), own.highest = max(own.highest, start);
      }
    }
  }
};

WIDEND_INLINE Floats load_spaced(const float* source, index_t step) {
  const Floats pixels = load<Floats>(source);
  if (step == 1) return pixels;
  return even_lanes(pixels, load<Floats>(source + kFloatLanes),
                    std::make_integer_sequence<int, kFloatLanes>());
}

// With few channels, a vector's rows are near one another, and are best taken in one go. It takes
// the vectors that need no checks, lists the first columns of the others, and counts those.
index_t pack_interior(Panels to, const Patches& patches, const WindowCorners& corners, index_t rows,
                      index_t padded, index_t* others) {
  constexpr index_t kMostRows = 256, kMostChannels = 4;
  const auto [deep, down, across] = patches.windows->axes;
  const index_t taps = patches.windows->taps();
  const bool suits = rows <= min(kMostRows, kMostChannels * taps) && across.step <= 2;
  index_t shifts[kMostRows], count = 0, farthest = 0;
  index_t channel = patches.first_row / taps, line = patches.first_row % taps / across.taps;
  for (index_t row = 0, x = patches.first_row % across.taps, y = line % down.taps,
               z = line / down.taps;
       suits && row < rows; ++row) {
    shifts[row] =
        ((channel * deep.size + z * deep.tap_step) * down.size + y * down.tap_step) * across.size +
        x * across.tap_step;
    farthest = max(farthest, shifts[row]);
    if (++x == across.taps && (x = 0, ++y == down.taps) && (y = 0, ++z == deep.taps))
      z = 0, ++channel;
  }
  for (index_t j = 0; j < padded; j += kFloatLanes) {
    const index_t start = corners.offset[j];
    if (!suits || !corners.is_interior[j / kFloatLanes] ||
        start + farthest + 2 * kFloatLanes > patches.size) {
      others[count++] = j;
      continue;
    }
    float* target = to.at(0, j);
    const float* const source = patches.images + start;
    for (index_t row = 0; row < rows; ++row, target += to.row_stride)
      store(target, load_spaced(source + shifts[row], across.step));
  }
  return count;
}

// Each run of a vector is loaded whole, and then the lanes outside the image are cleared.
void pack_patches(Panels to, const Patches patches, index_t rows, index_t columns) {
  const auto [deep, down, across] = patches.windows->axes;
  const index_t taps = patches.windows->taps(), plane = patches.windows->size();
  const index_t padded = round_up(columns, kFloatLanes);
  const WindowCorners corners(patches, columns);
  index_t firsts[kMostTileColumns / kFloatLanes];
  const index_t vectors = pack_interior(to, patches, corners, rows, padded, firsts);
  const auto holds = [](index_t at, index_t size) {
    return static_cast<std::uint64_t>(at) < static_cast<std::uint64_t>(size);
  };
  for (index_t first = 0; first < min(rows, taps); ++first) {
    const index_t tap = (patches.first_row + first) % taps, line = tap / across.taps;
    const index_t z = line / down.taps * deep.tap_step, y = line % down.taps * down.tap_step;
    const index_t x = tap % across.taps * across.tap_step;
    const bool is_new_row = first == 0 || (x == 0 && first / across.taps < down.step);
    alignas(64) std::int32_t inside[kMostTileColumns];
    for (index_t v = 0; v < vectors; ++v) {
      const index_t vector = firsts[v];
      if (corners.is_interior[vector / kFloatLanes]) {
        store(inside + vector, ~LaneMask{});
        continue;
      }
      for (index_t j = vector; j < vector + kFloatLanes; ++j) {
        inside[j] = -(holds(corners.z[j] + z, deep.size) & holds(corners.y[j] + y, down.size) &
                      holds(corners.x[j] + x, across.size));
      }
    }
    index_t shift =
        (patches.first_row + first) / taps * plane + (z * down.size + y) * across.size + x;
    for (index_t row = first; row < rows; row += taps, shift += plane) {
      for (index_t v = 0; v < vectors; ++v) {
        const index_t j = firsts[v];
        const WindowCorners::Runs& runs = corners.runs[j / kFloatLanes];
        float* const target = to.at(row, j);
        if (runs.count == 0 || runs.lowest + shift < 0 ||
            runs.highest + shift + across.step * kFloatLanes > patches.size) [[unlikely]] {
          WIDEND_UNROLL
          for (index_t k = 0; k < kFloatLanes; ++k)
            target[k] = inside[j + k] ? patches.images[corners.offset[j + k] + shift] : 0;
          continue;
        }
        const index_t start = runs.start[0] + shift;
        const float* const source = patches.images + start;
        if (is_new_row && start + 3 * plane + kFloatLanes < patches.size) {
          prefetch(reinterpret_cast<const std::byte*>(source + 3 * plane));
          prefetch(reinterpret_cast<const std::byte*>(source + 3 * plane + kFloatLanes));
        }
        Floats pixels = load_spaced(source, across.step);
        WIDEND_KEEP_LOOP
        for (index_t r = 1; r < runs.count; ++r) {
          const Floats next = load_spaced(patches.images + (runs.start[r] + shift), across.step);
          pixels = lane_numbers(std::make_integer_sequence<int, kFloatLanes>()) < runs.first_lane[r]
                       ? pixels
                       : next;
        }
        store(target, bits_as<LaneMask>(pixels) & load<LaneMask>(inside + j));
      }
    }
  }
}

}  // namespace
}  // namespace widend::cpu::WIDEND_ISA

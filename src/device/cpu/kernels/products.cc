// One tile of a matrix product. Six rows of a panel are summed in registers.
#include "device/cpu/kernels/packing.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// Where some rows of a panel go.
struct PanelTarget {
  float* out;
  index_t down, columns;
  const index_t* offsets;
  const float* bias;
  bool is_contiguous, accumulates;
};

[[gnu::noinline]] void scatter_sums(const PanelTarget& to, const float* sums, index_t rows) {
  for (index_t i = 0; i < rows; ++i, sums += kPanel) {
    float* const row = to.out + i * to.down;
    WIDEND_KEEP_LOOP
    for (index_t j = 0; j < to.columns; ++j)
      row[to.offsets[j]] = to.accumulates ? row[to.offsets[j]] + sums[j] : sums[j];
  }
}

WIDEND_INLINE const float* row_of(const FloatMatrix& m, index_t i) { return m.data + i * m.down; }
WIDEND_INLINE const float* row_of(const IndexedMatrix& m, index_t i) { return m.data + m.rows[i]; }
WIDEND_INLINE index_t column_of(const FloatMatrix& m, index_t j) { return j * m.across; }
WIDEND_INLINE index_t column_of(const IndexedMatrix& m, index_t j) { return m.columns[j]; }

template <index_t kRows, index_t kVectors, class Matrix>
[[gnu::noinline]] void multiply_panel(const Matrix& left, const float* panel, index_t depth,
                                      const PanelTarget& to) {
  Floats sums[kRows][kVectors] = {};
  const float* rows[kRows];
  WIDEND_UNROLL
  for (index_t i = 0; i < kRows; ++i) {
    rows[i] = row_of(left, i);
    // A shallow panel is done before its results' memory could arrive, so the next rows' is asked
    // for.
    const index_t row = depth < 64 ? i + kTileRowStep : i;
    prefetch(reinterpret_cast<const std::byte*>(to.out + row * to.down + to.offsets[0]));
    prefetch(reinterpret_cast<const std::byte*>(to.out + i * to.down + to.offsets[to.columns - 1]));
  }
#pragma GCC unroll 4
  for (index_t k = 0; k < depth; ++k, panel += kPanel) {
    Floats right[kVectors];
    WIDEND_UNROLL
    for (index_t v = 0; v < kVectors; ++v) right[v] = load<Floats>(panel + v * kFloatLanes);
    WIDEND_UNROLL
    for (index_t i = 0; i < kRows; ++i) {
      const Floats factor = in_every_lane(rows[i][column_of(left, k)]);
      WIDEND_UNROLL
      for (index_t v = 0; v < kVectors; ++v)
        sums[i][v] = multiply_add(factor, right[v], sums[i][v]);
    }
  }
  float spilled[kRows][kPanel];
  WIDEND_UNROLL
  for (index_t i = 0; i < kRows; ++i) {
    float* const row = to.is_contiguous ? to.out + i * to.down + to.offsets[0] : spilled[i];
    WIDEND_UNROLL
    for (index_t v = 0; v < kVectors; ++v) {
      Floats sum = to.bias ? sums[i][v] + to.bias[i] : sums[i][v];
      if (to.is_contiguous && to.accumulates) sum += load<Floats>(row + v * kFloatLanes);
      store(row + v * kFloatLanes, sum);
    }
  }
  if (!to.is_contiguous) scatter_sums(to, spilled[0], kRows);
}

// With a few columns, vectors run along the depth instead.
template <index_t kRows>
void multiply_column(const float* left, index_t down, const float* column, index_t depth,
                     float* totals) {
  Floats sums[kRows] = {};
  const index_t whole = depth - depth % kFloatLanes;
  for (index_t k = 0; k < whole; k += kFloatLanes) {
    const Floats right = load<Floats>(column + k);
    WIDEND_UNROLL
    for (index_t i = 0; i < kRows; ++i)
      sums[i] = multiply_add(load<Floats>(left + i * down + k), right, sums[i]);
  }
  WIDEND_UNROLL
  for (index_t i = 0; i < kRows; ++i) {
    Vector<float, 4> quarters[kFloatLanes / 4];
    store(quarters, sums[i]);
    for (index_t k = 1; k < kFloatLanes / 4; ++k) quarters[0] += quarters[k];
    float total = (quarters[0][0] + quarters[0][2]) + (quarters[0][1] + quarters[0][3]);
    WIDEND_KEEP_LOOP
    for (index_t k = whole; k < depth; ++k) total += left[i * down + k] * column[k];
    totals[i] = total;
  }
}

void multiply_by_dots(const ProductTile& tile) {
  for (index_t row = 0; row < tile.rows; row += kTileRowStep) {
    const index_t rows = min(kTileRowStep, tile.rows - row);
    for (index_t j = 0; j < tile.columns; ++j) {
      float totals[kTileRowStep];
      with_count<kTileRowStep>(rows, [&]<index_t kRows>() {
        multiply_column<kRows>(tile.left.data + row * tile.left.down, tile.left.down,
                               tile.right.data + j * tile.right.across, tile.depth, totals);
      });
      for (index_t i = 0; i < rows; ++i)
        tile.out[(row + i) * tile.out_down + tile.out_columns[j]] = totals[i];
    }
  }
}

// Into groups of kTileRowStep rows, in each of which a column is contiguous.
void pack_left(float* to, const float* from, index_t stride, index_t rows, index_t depth) {
  for (index_t k = 0; k < depth; ++k, from += stride) {
    if (k + 8 < depth)
      prefetch_row(reinterpret_cast<const std::byte*>(from + 8 * stride), rows * 4);
    index_t i = 0;
    for (; i + kTileRowStep <= rows; i += kTileRowStep)
      std::memcpy(to + i * depth + k * kTileRowStep, from + i, kTileRowStep * sizeof(float));
    WIDEND_KEEP_LOOP
    for (index_t r = i; r < rows; ++r) to[i * depth + k * kTileRowStep + r - i] = from[r];
  }
}

void pack_right(const Panels& to, const ProductTile& tile, index_t first, index_t depth) {
  const FloatMatrix right = tile.right;
  if (Patches patches = tile.patches; patches.windows) {
    patches.first_row += first;
    pack_patches(to, patches, depth, tile.columns);
  } else if (right.across == 1) {
    pack_rows(to, right.data + first * right.down, right.down, depth, tile.columns);
  } else {
    pack_columns(to, right.data + first, right.across, depth, tile.columns);
  }
}

}  // namespace

void multiply(const ProductTile& tile) {
  if (tile.by_dots) return multiply_by_dots(tile);
  float* const room = tile.room + (-reinterpret_cast<std::uintptr_t>(tile.room) % 64) / 4;
  float* const packed_left = room + packed_columns(tile.columns) * tile.chunk;
  const index_t panels = ceil_div(tile.columns, kPanel);
  PanelTarget targets[kMostTileColumns / kPanel];
  for (index_t p = 0; p < panels; ++p) {
    const index_t columns = min(kPanel, tile.columns - p * kPanel);
    const index_t* const offsets = tile.out_columns + p * kPanel;  // They ascend.
    targets[p] = {.down = tile.out_down, .columns = columns, .offsets = offsets};
    targets[p].is_contiguous =
        columns % kFloatLanes == 0 && offsets[columns - 1] - offsets[0] == columns - 1;
  }
  for (index_t first = 0; first < tile.depth; first += tile.chunk) {
    const index_t depth = min(tile.chunk, tile.depth - first);
    pack_right({room, kPanel, kPanel * depth}, tile, first, depth);
    for (index_t row = 0; row < tile.rows; row += kTileRowStep) {
      const index_t rows = min(kTileRowStep, tile.rows - row);
      const auto multiply_by = [&](const auto& left, index_t p) {
        PanelTarget& to = targets[p];
        to.out = tile.out + row * tile.out_down;
        to.bias = tile.bias && first == 0 ? tile.bias + row : nullptr;
        to.accumulates = tile.accumulates || first > 0;
        with_count<kTileRowStep>(rows, [&]<index_t kRows>() {
          with_count<kPanelVectors>(ceil_div(to.columns, kFloatLanes), [&]<index_t kVectors>() {
            multiply_panel<kRows, kVectors>(left, room + p * kPanel * depth, depth, to);
          });
        });
      };
      if (const IndexedMatrix& all = tile.indexed; all.data) {
        for (index_t p = 0; p < panels; ++p)
          multiply_by(IndexedMatrix{all.data, all.rows + row, all.columns + first}, p);
        continue;
      }
      FloatMatrix left = tile.left;
      left.data += row * left.down + first * left.across;
      // The next rows are fetched while these are multiplied, a few lines with each panel.
      const auto* next = reinterpret_cast<const std::byte*>(left.data + rows * left.down);
      index_t coming = min(kTileRowStep, tile.rows - row - rows);
      if (left.across != 1) {
        if (row % kPackedRows == 0)
          pack_left(packed_left, left.data, left.across, min(kPackedRows, tile.rows - row), depth);
        left = {packed_left + row % kPackedRows * depth, 1, kTileRowStep};
        coming = 0;
      }
      for (index_t p = 0; p < panels; ++p) {
        for (index_t i = p; i < coming && panels > 2; i += panels)
          prefetch_row(next + i * left.down * 4, depth * 4, 20 * kLine);
        multiply_by(left, p);
      }
    }
  }
}

void unfold(float* to, index_t pitch, const Patches& patches, index_t rows, index_t columns) {
  pack_patches({to, pitch, kPanel}, patches, rows, columns);
}

}  // namespace widend::cpu::WIDEND_ISA

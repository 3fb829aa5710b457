// Reading and writing rows by id. Rows move in the widest units that their size and addresses
// allow, up to 16 bytes, and neighbouring lanes always write neighbouring units.
#include "device/cuda/ids.h"

namespace widend::cuda {
namespace {

// How many loads each lane issues before it waits for the first.
constexpr int kInFlight = 4;
constexpr int kWarpUnits = kInFlight * kWarpThreads;

template <class Unit>
struct GatherJob {
  Unit* out;
  const Unit* table;
  Rows rows;
  index_t ids;
  index_t out_rows;  // The ids, for each outer step.
  index_t table_rows;
  index_t units;  // In a row.

  // Where output row `i` starts in the table, or a negative number if it reads zeros.
  __device__ __forceinline__ index_t source(index_t i) const {
    const index_t outer = i < ids ? 0 : i / ids;
    const index_t row = rows[i - outer * ids];
    return row == kNoRow ? kNoRow : (outer * table_rows + row) * units;
  }
};

// A warp takes 32 rows, and each lane resolves one. The warp then walks their units as one run, so
// narrow rows share an access and wider ones have several rows in flight.
template <class Unit>
struct GatherNarrow : GatherJob<Unit> {
  __device__ void operator()(index_t tile) const {
    const index_t first = tile * kWarpThreads;
    const int width = static_cast<int>(this->units);
    const int rows = static_cast<int>(min(kWarpThreads, this->out_rows - first));
    const long long own = lane() < rows ? this->source(first + lane()) : kNoRow;
    Unit* out = this->out + first * width;

    // The lane's index advances by 32 units at a time, without a division.
    const int row_step = kWarpThreads / width, column_step = kWarpThreads % width;
    int row = lane() / width, column = lane() % width;
    for (int done = 0; done < rows * width; done += kWarpUnits) {
      Unit values[kInFlight];
      WIDEND_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const index_t from = __shfl_sync(kAllLanes, own, row % kWarpThreads);
        values[k] = row < rows && from >= 0 ? this->table[from + column] : Unit{};
        column += column_step;
        row += row_step + (column >= width);
        column -= column >= width ? width : 0;
      }
      WIDEND_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const int at = done + k * kWarpThreads + lane();
        if (at < rows * width) out[at] = values[k];
      }
    }
  }
};

// A warp takes one piece of one row.
template <class Unit>
struct GatherWide : GatherJob<Unit> {
  __device__ void operator()(index_t task) const {
    const index_t pieces = ceil_div(this->units, kWarpUnits);
    const index_t row = task / pieces;
    const index_t first = (task - row * pieces) * kWarpUnits + lane();
    const index_t from = this->source(row);
    Unit values[kInFlight];
    WIDEND_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const index_t column = first + k * kWarpThreads;
      values[k] = column < this->units && from >= 0 ? this->table[from + column] : Unit{};
    }
    WIDEND_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const index_t column = first + k * kWarpThreads;
      if (column < this->units) this->out[row * this->units + column] = values[k];
    }
  }
};

template <class Unit>
struct Scatter {
  Unit* table;
  const index_t* rows;
  const Unit* values;
  index_t units;

  __device__ void operator()(index_t i) const {
    const index_t row = i / units;
    table[rows[row] * units + (i - row * units)] = values[i];
  }
};

}  // namespace

void Gpu::gather(const Array& out, const Array& table, const Lookup& lookup) {
  if (out.size() == 0) return;
  const index_t row_bytes = table.shape()[2] * size_of(table.dtype());
  const index_t unit = common_alignment(row_bytes, out.data(), table.data());
  const index_t ids = lookup.ids.size(), rows = table.shape()[0] * ids, units = row_bytes / unit;
  with_unit(unit, [&]<class Unit>() {
    const GatherJob<Unit> job{
        out.writable<Unit>(), table.data<Unit>(), Rows(lookup), ids, rows, table.shape()[1], units};
    if (units < kWarpUnits) {
      launch<kWarpThreads>(*this, ceil_div(rows, kWarpThreads), GatherNarrow<Unit>{job});
    } else {
      launch<kWarpThreads>(*this, rows * ceil_div(units, kWarpUnits), GatherWide<Unit>{job});
    }
  });
}

void Gpu::scatter(const Array& table, const Array& rows, const Array& values) {
  const index_t row_bytes = table.shape()[1] * size_of(table.dtype());
  const index_t unit = common_alignment(row_bytes, table.data(), values.data());
  with_unit(unit, [&]<class Unit>() {
    launch(*this, values.bytes() / unit,
           Scatter<Unit>{table.writable<Unit>(), rows.data<index_t>(), values.data<Unit>(),
                         row_bytes / unit});
  });
}

}  // namespace widend::cuda

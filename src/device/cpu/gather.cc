// Reading and writing rows by id.
#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/transfer.h"
#include "memory/read_ahead.h"

namespace widend::cpu {
namespace {

// Calls copy(row, first byte, bytes) in parallel over pieces of rows that each exceed a task.
template <class Copy>
void for_each_piece(index_t rows, index_t row_bytes, const Copy& copy) {
  const index_t pieces = ceil_div(row_bytes, kTaskBytes);
  parallel_for(rows * pieces, 1, [&](index_t task, index_t) {
    const index_t first = task % pieces * kTaskBytes;
    copy(task / pieces, first, min(kTaskBytes, row_bytes - first));
  });
}

// A row at a random address costs at least a cache line.
index_t grain_for_rows(index_t row_bytes) { return grain_for(max(row_bytes, 64)); }

}  // namespace

void resolve(index_t* rows, const Lookup& lookup, index_t first, index_t count) {
  const DType dtype = lookup.ids.dtype();
  kernels().resolve(rows, dtype, lookup.ids.data() + first * size_of(dtype), count, lookup.rule);
  if (!lookup.stored) return;
  const index_t* stored = lookup.stored.data<index_t>();
  const index_t slots = lookup.stored.size();
  for (index_t i = 0; i < count; ++i) rows[i] = find_slot(stored, slots, rows[i]);
}

std::optional<index_t> CpuDevice::find_outside(const Array& ids, index_t low, index_t high) {
  const index_t element = size_of(ids.dtype());
  const std::byte* data = readable(ids);
  std::atomic<index_t> found = ids.size();
  parallel_for(ids.size(), grain_for(8), [&](index_t first, index_t last) {
    if (found < first) return;
    const index_t at = first + kernels().find_outside(ids.dtype(), data + first * element,
                                                      last - first, low, high);
    for (index_t known = found; at < last && at < known;) found.compare_exchange_weak(known, at);
  });
  return found < ids.size() ? std::optional<index_t>(found) : std::nullopt;
}

void CpuDevice::gather(const Array& out, const Array& table, const Lookup& lookup) {
  if (out.size() == 0) return;
  const index_t ids = lookup.ids.size();
  const index_t row_bytes = table.shape()[2] * size_of(table.dtype());
  const index_t table_bytes = table.shape()[1] * row_bytes;
  const index_t out_rows = table.shape()[0] * ids;
  const auto source = [&](index_t i) {
    index_t row;
    resolve(&row, lookup, i % ids, 1);
    return row == kNoRow ? nullptr : table.address() + i / ids * table_bytes + row * row_bytes;
  };
  const auto within = [&](index_t i) { return std::max(source(i), table.address(), std::less()); };
  const auto announce = [&](index_t start, index_t count) {
    table.storage().will_read_scattered(count, row_bytes,
                                        [&](index_t i) { return within(start + i); });
  };
  if (table.size() > 0) table.storage().fill(out_rows, row_bytes, within);
  const index_t batch =
      table.storage().is_on_disk() ? read_ahead_batch(out_rows, row_bytes) : out_rows;
  announce(0, batch);
  std::byte* target = out.writable();
  if (row_bytes > kTaskBytes) {
    return for_each_piece(out_rows, row_bytes, [&](index_t i, index_t first, index_t bytes) {
      std::byte* to = target + i * row_bytes + first;
      const std::byte* from = source(i);
      from ? std::memcpy(to, from + first, bytes) : std::memset(to, 0, bytes);
    });
  }
  const bool stream = worth_streaming(out.bytes());
  const auto copy = [&](index_t first, index_t last) {
    index_t rows[kIdBlock];
    while (first < last) {
      const index_t count = min(min(kIdBlock, last - first), ids - first % ids);
      resolve(rows, lookup, first % ids, count);
      kernels().gather(target + first * row_bytes, table.address() + first / ids * table_bytes,
                       rows, count, row_bytes, stream);
      first += count;
    }
  };
  for (index_t start = 0; start < out_rows; start += batch) {
    const index_t count = min(batch, out_rows - start);
    if (start > 0) {
      allow_interrupt(static_cast<double>(start) / static_cast<double>(out_rows));
      announce(start, count);
    }
    parallel_for(count, grain_for_rows(row_bytes),
                 [&](index_t first, index_t last) { copy(start + first, start + last); });
  }
}

void CpuDevice::scatter(const Array& table, const Array& rows, const Array& values) {
  if (values.size() == 0) return;
  std::byte* target = writable_rows(table.reshaped(Shape{1} + table.shape()), rows);
  const index_t row_bytes = table.shape()[1] * size_of(table.dtype());
  const index_t* row = rows.data<index_t>();
  if (row_bytes > kTaskBytes) {
    return for_each_piece(rows.size(), row_bytes, [&](index_t i, index_t first, index_t bytes) {
      std::memcpy(target + row[i] * row_bytes + first, values.data() + i * row_bytes + first,
                  bytes);
    });
  }
  parallel_for(rows.size(), grain_for_rows(row_bytes), [&](index_t first, index_t last) {
    kernels().scatter(target, values.data() + first * row_bytes, row + first, last - first,
                      row_bytes);
  });
}

void CpuDevice::csr_positions(const Array& out, const SparseParts& csr, index_t columns) {
  index_t* positions = out.writable<index_t>();
  const index_t* starts = csr.indptr.data<index_t>();
  parallel_for(csr.indptr.size() - 1, grain_for(64), [&](index_t first, index_t last) {
    for (index_t row = first; row < last; ++row) {
      for (index_t i = starts[row]; i < starts[row + 1]; ++i) {
        positions[i] = row * columns + csr.indices.data<index_t>()[i];
      }
    }
  });
}

}  // namespace widend::cpu

#include "device/sparse_storage.h"

#include "device/device.h"
#include "device/transfer.h"

namespace widend {
namespace {

// Runs are merged until each is at least this many times as long as the next.
constexpr index_t kRunRatio = 4;

std::mutex writers;
thread_local index_t times_held = 0;

// A copy of the first `count` rows, in an array of `capacity`.
Array with_room(const Array& array, index_t count, index_t capacity) {
  const Array larger = Array::uninitialized(Shape{capacity} + array.shape().slice(1), array.dtype(),
                                            array.context());
  device_of(array).convert(larger.rows(0, count), array.rows(0, count));
  return larger;
}

// One run for all the slots from `first` on.
RowTable::Run run_from(const RowTable& table, index_t first, index_t extent) {
  const Lookup rows{table.rows.rows(first, table.count), {.extent = extent}};
  const Segments segments = device_of(table.rows).sort_segments(rows, 0, extent);
  return {first, segments.rows, segments.positions};
}

SparseParts sorted(const RowTable& table, index_t extent) {
  const RowTable::Run all = table.runs.size() == 1 ? table.runs[0] : run_from(table, 0, extent);
  return {rows_of(table.values, {all.offsets, {.extent = table.count}}), all.rows, {}};
}

}  // namespace

void RowTable::append(const Array& added, index_t extent) {
  const index_t total = count + added.size();
  if (total > rows.size()) {
    const index_t capacity = max(total, min(extent, count + count / 4));
    values = with_room(values, count, capacity);
    rows = with_room(rows, count, capacity);
  }
  Device& device = device_of(values);
  device.zero(values.rows(count, total));
  device.convert(rows.rows(count, total), added);
  if (count == 0) runs.clear();
  index_t first = count;
  for (; !runs.empty() && runs.back().rows.size() < kRunRatio * (total - first); runs.pop_back()) {
    first = runs.back().first;
  }
  const bool merges = first < count;
  count = total;
  runs.push_back(merges ? run_from(*this, first, extent) : Run{first, added, {}});
}

SparseStorage::SparseStorage(SparseParts parts, index_t extent)
    : Storage(nullptr), extent_(extent), contents_{std::move(parts), {}} {}

SparseParts SparseStorage::parts() {
  auto guard = lock(LockId::sparse_parts);
  if (!contents_.unsorted) return contents_.parts;
  const RowTable table = *contents_.unsorted;
  const index_t seen = version();
  guard.unlock();
  const SparseParts parts = sorted(table, extent_);
  // A writer that is at work meanwhile ends by replacing the contents, so nothing of it is lost.
  Contents contents{parts, {}};
  guard.lock();
  if (version() == seen) std::swap(contents_, contents);
  guard.unlock();
  return parts;
}

RowTable SparseStorage::rows() const {
  const auto guard = lock(LockId::sparse_parts);
  if (contents_.unsorted) return *contents_.unsorted;
  const SparseParts& parts = contents_.parts;
  return {parts.values, parts.indices, parts.indices.size(), {{0, parts.indices, {}}}};
}

void SparseStorage::replace(SparseParts parts) { exchange({std::move(parts), {}}); }

void SparseStorage::replace(RowTable table) {
  if (!table.is_sorted()) return exchange({{}, std::move(table)});
  replace(SparseParts{table.values, table.rows, {}});
}

void SparseStorage::exchange(Contents contents) {
  const SparseWriteLock writing;
  const auto guard = lock(LockId::sparse_parts);
  std::swap(contents_, contents);
  count_write();
}

void SparseWriteLock::acquire() {
  held_.emplace();
  if (times_held++ == 0) writers.lock();
}

void SparseWriteLock::release() {
  if (--times_held == 0) writers.unlock();
}

bool replaces_sparse_parts(Arrays inputs, Arrays outs) {
  for (const Array& out : outs) {
    if (!out || out.is_dense()) continue;
    for (const Array& input : inputs) {
      if (input.same_elements(out)) return true;
    }
  }
  return false;
}

}  // namespace widend

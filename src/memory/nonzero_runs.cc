#include "memory/nonzero_runs.h"

#include <cstring>

#include "core/threads.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"
#include "widend/storage.h"

namespace widend {
namespace {

// A smaller array costs less to take whole than to search.
constexpr index_t kSearchedFrom = 1 * kMiB;

// Zeros are trimmed in steps of a cache line, and fewer than `kLeastGap` do not end a run.
constexpr index_t kStep = 64, kLeastGap = 512;

// Trims the zeros from both ends of each page.
void split_at_zeros(ByteRange range, FunctionRef<void(ByteRange)> visit) {
  const index_t phase = reinterpret_cast<std::intptr_t>(range.start) % page_size();
  const auto zeros = [&](index_t first, index_t last) {
    return is_zero({range.start + first, last - first});
  };
  PageRange run{};
  const auto finish = [&] {
    if (run.last > run.first) visit({range.start + run.first, run.last - run.first});
  };
  for (index_t page = -phase; page < range.bytes; page += page_size()) {
    index_t first = max(page, 0), last = min(range.bytes, page + page_size());
    if (zeros(first, last)) continue;
    while (last - first > kStep && zeros(first, first + kStep)) first += kStep;
    while (last - first > kStep && zeros(last - kStep, last)) last -= kStep;
    if (run.last == 0 || first - run.last >= kLeastGap) {
      finish();
      run.first = first;
    }
    run.last = last;
  }
  finish();
}

PagedStorage* paged(const Array& array) {
  return array.is_dense() ? PagedStorage::behind(array.storage()) : nullptr;
}

bool is_worth_searching(const Array& array) {
  const PagedStorage* storage = paged(array);
  return storage && storage->has_holes() && !storage->pending_fill &&
         array.bytes() >= kSearchedFrom;
}

}  // namespace

void for_each_nonzero_run(const Array& array, FunctionRef<void(ByteRange)> visit) {
  const auto split = [&](ByteRange piece) { split_at_zeros(piece, visit); };
  if (PagedStorage* storage = paged(array)) {
    return storage->for_each_filled({array.data(), array.bytes()}, split);
  }
  for (index_t at = 0; at < array.bytes(); at += kHugePage) {
    allow_interrupt();
    split({array.data() + at, min(kHugePage, array.bytes() - at)});
  }
}

std::vector<index_t> nonzero_rows(const Array& array, index_t most) {
  std::vector<index_t> rows;
  for_each_nonzero_run(array, [&](ByteRange run) {
    const index_t bytes = array.bytes() / array.shape()[0];
    const index_t end = run.start + run.bytes - array.data();
    for (index_t next = run.start - array.data(); next < end && std::ssize(rows) <= most;) {
      const index_t row = next / bytes, row_end = min(end, (row + 1) * bytes);
      if ((rows.empty() || rows.back() != row) && !is_zero({array.data() + next, row_end - next})) {
        if (rows.size() == rows.capacity()) commit_host(16 * std::ssize(rows));
        rows.push_back(row);
      }
      next = row_end;
    }
  });
  return rows;
}

Array nonzero_runs(const Array& array) {
  if (!is_worth_searching(array)) return {};
  std::vector<PageRange> runs;
  for_each_nonzero_run(array, [&](ByteRange run) {
    const index_t first = run.start - array.data();
    if (runs.empty() || runs.back().last != first) runs.push_back({first, first});
    runs.back().last = first + run.bytes;
  });
  // Outside the memory limit, so that an array that has reached it can be saved.
  const auto owner = std::make_shared<std::vector<PageRange>>(std::move(runs));
  const index_t count = std::ssize(*owner);
  if (count == 0) return Array::zeros({{0, 2}, DType::int64}, Context{});
  return Array::adopt(owner->data(), {count, 2}, DType::int64, Context{}, owner, true);
}

void write_nonzero(const Array& zeros, index_t offset, const void* from, index_t bytes) {
  if (!zeros.is_dense() || zeros.context().type != DeviceType::cpu || offset < 0 ||
      bytes > zeros.bytes() - offset) {
    fail(ErrorKind::value, bytes, " bytes at ", offset, " are not within a dense CPU array");
  }
  const auto* source = static_cast<const std::byte*>(from);
  split_at_zeros({source, bytes}, [&](ByteRange run) {
    auto* target = const_cast<std::byte*>(zeros.data()) + offset + (run.start - source);
    zeros.storage().will_write({target, run.bytes});
    std::memcpy(target, run.start, run.bytes);
  });
  zeros.storage().count_write();
}

Array lazy_copy(const Array& array) {
  if (!is_worth_searching(array)) return {};
  const Array copy = Array::zeros(array.spec(), array.context());
  for_each_nonzero_run(array, [&](ByteRange run) {
    write_nonzero(copy, run.start - array.data(), run.start, run.bytes);
  });
  return copy;
}

}  // namespace widend

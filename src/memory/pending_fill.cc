#include "memory/pending_fill.h"

#include <algorithm>
#include <cstring>

#include "core/threads.h"
#include "memory/nonzero_runs.h"
#include "memory/paged_storage.h"
#include "widend/deferring.h"

namespace widend {

std::atomic<index_t> detail::fills_and_scopes = 0;

namespace {

std::atomic<index_t> fills_ever = 0, giant_from = index_t{1} << 31;
thread_local bool defers_fills = false;

// Runs of blocks, numbered as one list.
class BlockList {
 public:
  explicit BlockList(const std::vector<PageRange>& runs) : runs_(runs) {
    for (const PageRange run : runs) ends_.push_back(size() + run.last - run.first);
  }

  index_t size() const { return ends_.empty() ? 0 : ends_.back(); }

  // The blocks that follow each other from position `at`.
  PageRange run_from(index_t at) const {
    const index_t run = std::ranges::upper_bound(ends_, at) - ends_.begin();
    return {runs_[run].last - (ends_[run] - at), runs_[run].last};
  }

  // Makes room for writing them, or throws.
  void announce(Storage& storage, index_t block_bytes) const {
    const bool is_one_run = runs_.size() == 1;
    storage.will_write_scattered(
        is_one_run ? 1 : size(), block_bytes * (is_one_run ? size() : 1),
        [&](index_t i) { return storage.data + run_from(i).first * block_bytes; });
  }

  // Visits them in parallel, up to kFillPiece elements at a time.
  void for_each_piece(FunctionRef<void(PageRange)> visit) const {
    parallel_for(size(), 4 * kFillPiece / kFillBlock, [&](index_t at, index_t end) {
      for (index_t count; at < end; at += count) {
        const PageRange run = run_from(at);
        count = min(min(run.last - run.first, end - at), kFillPiece / kFillBlock);
        visit({run.first, run.first + count});
      }
    });
  }

 private:
  const std::vector<PageRange>& runs_;
  std::vector<index_t> ends_;
};

void append_range(std::vector<PageRange>& ranges, PageRange range) {
  if (!ranges.empty() && ranges.back().first <= range.first && range.first <= ranges.back().last) {
    ranges.back().last = max(ranges.back().last, range.last);
    return;
  }
  if (ranges.size() == ranges.capacity()) commit_host(32 * std::ssize(ranges));
  ranges.push_back(range);
}

PageRange blocks_of(const Storage& storage, ByteRange range, index_t element) {
  const index_t offset = range.start - storage.data, block = kFillBlock * element;
  return {offset / block, ceil_div(offset + range.bytes, block)};
}

PagedStorage* whole_block_of(const Array& array) {
  if (!array.is_dense() || !array.storage().may_be_pending) return nullptr;
  auto& storage = static_cast<PagedStorage&>(array.storage());
  return storage.is_all_of(array) ? &storage : nullptr;
}

}  // namespace

struct PagedStorage::Pending {
  const std::shared_ptr<const Fill> fill;
  const index_t element, size;
  const index_t blocks = ceil_div(size, kFillBlock);
  PageSet done{blocks};  // Changed under LockId::fills, once the values are there.
};

std::shared_ptr<PagedStorage::Pending> PagedStorage::pending() const {
  const auto guard = lock(LockId::fills);
  return pending_;
}

void PagedStorage::set_pending(std::shared_ptr<Pending> pending) {
  const auto guard = lock(LockId::fills);
  pending_.swap(pending);
  pending_fill = pending_ ? ++fills_ever : 0;
}

// Threads that want the same block each make it, and the first one's is kept. So none waits for
// another, and a fork finds each block either filled or not.
void PagedStorage::fill(index_t count, index_t bytes, RangeStarts start) {
  const std::shared_ptr<Pending> own = pending_fill && bytes > 0 ? pending() : nullptr;
  if (!own) return;
  std::vector<PageRange> missing;
  for (index_t i = 0; i < count; ++i) {
    if (i % 4096 == 4095) allow_interrupt();
    own->done.for_each_run(blocks_of(*this, {start(i), bytes}, own->element), false,
                           [&](PageRange run) { append_range(missing, run); });
  }
  if (missing.empty()) return;
  merge_ranges(missing);
  const BlockList list(missing);
  const index_t block_bytes = kFillBlock * own->element;
  try {
    list.announce(*this, block_bytes);
  } catch (const Error& error) {
    if (error.kind != ErrorKind::memory) throw;
    fail(error.kind, error.what(), ". This call uses rows of a giant array that have not had ",
         "their first values yet; use fewer at a time, and save it as a model's parameter");
  }
  list.for_each_piece([&](PageRange piece) {
    if (own->done.find(piece, false) == piece.last) return;
    const index_t first = piece.first * kFillBlock;
    const Array values = own->fill->values(first, min(own->size, piece.last * kFillBlock) - first);
    const std::byte* source = values.data();
    const auto guard = lock(LockId::fills);
    if (pending_ != own) return;
    own->done.for_each_run(piece, false, [&](PageRange run) {
      const index_t offset = run.first * block_bytes;
      std::memcpy(data + offset, source + (run.first - piece.first) * block_bytes,
                  min(bytes_, run.last * block_bytes) - offset);
    });
    own->done.assign(piece, true);
    if (own->done.size() < own->blocks) return;
    pending_ = nullptr;
    pending_fill = 0;
  });
}

std::shared_ptr<const Fill> PagedStorage::fill_in_use() const {
  const std::shared_ptr<Pending> own = pending();
  return own ? own->fill : nullptr;
}

std::optional<LazyContents> PagedStorage::pending_contents() const {
  const std::shared_ptr<Pending> own = pending();
  if (!own) return std::nullopt;
  LazyContents contents{own->fill, {}};
  own->done.for_each_run({0, own->blocks}, true,
                         [&](PageRange run) { append_range(contents.touched, run); });
  return contents;
}

void PagedStorage::replace_contents(const LazyContents& contents, index_t element,
                                    RangeValues values) {
  const BlockList list(contents.touched);
  const index_t size = bytes_ / element, block_bytes = kFillBlock * element;
  std::shared_ptr<Pending> next;
  if (contents.fill && list.size() < ceil_div(size, kFillBlock)) {
    next.reset(new Pending{contents.fill, element, size});
    for (const PageRange run : contents.touched) next->done.assign(run, true);
  }
  list.announce(*this, block_bytes);
  if (!give_back({data, bytes_})) fail(ErrorKind::memory, "the system refused to clear an array");
  set_pending(std::move(next));
  count_write();
  {
    const IgnoreMemoryLimit room_was_checked;
    list.announce(*this, block_bytes);
  }
  list.for_each_piece([&](PageRange piece) {
    const index_t first = piece.first * kFillBlock;
    const Array part = values(first, min(size, piece.last * kFillBlock) - first);
    std::memcpy(data + first * element, part.data(), part.bytes());
  });
}

void merge_ranges(std::vector<PageRange>& ranges) {
  std::ranges::sort(ranges, {}, &PageRange::first);
  std::vector<PageRange> merged;
  for (const PageRange range : ranges) append_range(merged, range);
  ranges = std::move(merged);
}

bool set_deferring_fills(bool on) {
  detail::fills_and_scopes += index_t{on} - index_t{defers_fills};
  return std::exchange(defers_fills, on);
}

bool is_deferring_fills() { return defers_fills; }

index_t giant_size() { return giant_from; }

void set_giant_size(index_t size) {
  if (size < kLeastGiantSize)
    fail(ErrorKind::value, "a giant array has at least ", kLeastGiantSize, " elements, not ", size);
  giant_from = size;
}

bool is_giant(const Spec& spec) { return spec.is_dense() && spec.size() >= giant_size(); }

bool has_pending_fill(const Array& array) {
  return array.is_dense() && array.storage().pending_fill;
}

bool is_whole_lazy_block(const Array& array) {
  const PagedStorage* storage = whole_block_of(array);
  if (!storage) return false;
  const std::shared_ptr<const Fill> fill = storage->fill_in_use();
  return fill ? fill->dtype == array.dtype() : storage->has_holes();
}

std::optional<LazyContents> lazy_contents(const Array& array) {
  if (!is_whole_lazy_block(array)) return std::nullopt;
  const PagedStorage& storage = *whole_block_of(array);
  if (std::optional<LazyContents> pending = storage.pending_contents()) return pending;
  LazyContents zeros;
  for_each_nonzero_run(array, [&](ByteRange run) {
    append_range(zeros.touched, blocks_of(storage, run, size_of(array.dtype())));
  });
  return zeros;
}

bool stays_lazy(const Array& array) {
  return fills_are_in_use() && is_whole_lazy_block(array) &&
         (has_pending_fill(array) || (defers_fills && is_giant(array.spec())));
}

bool can_become_lazy(const Array& array) {
  const PagedStorage* storage = whole_block_of(array);
  return storage && storage->loans == 0 && !storage->was_aliased && !storage->is_read_only();
}

void set_lazy_contents(const Array& out, const LazyContents& contents, RangeValues touched_values) {
  whole_block_of(out)->replace_contents(contents, size_of(out.dtype()), touched_values);
}

bool try_assign_lazily(const Array& out, const Array& from) {
  if (!stays_lazy(from) || !can_become_lazy(out) || out.dtype() != from.dtype()) return false;
  const std::optional<LazyContents> contents = lazy_contents(from);
  if (!contents) return false;
  set_lazy_contents(out, *contents,
                    [&](index_t first, index_t count) { return from.view(first, {count}); });
  return true;
}

}  // namespace widend

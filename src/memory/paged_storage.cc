#include "memory/paged_storage.h"

#include <sys/mman.h>

#include <cstring>

#include "core/threads.h"
#include "memory/host_memory.h"
#include "memory/pages.h"
#include "memory/read_ahead.h"
#include "widend/error.h"

namespace widend {
namespace {

index_t pages_for(index_t bytes) { return round_up(max(bytes, 1), page_size()); }

}  // namespace

PagedStorage::PagedStorage(index_t bytes, index_t skip)
    : Storage(map_host(pages_for(skip + bytes)) + skip),
      pages_{data - skip, pages_for(skip + bytes)},
      bytes_(bytes),
      written_(pages_) {
  may_be_pending = true;
  advise_huge_pages(pages_, false);
}

PagedStorage::~PagedStorage() {
  if (spilled_) forget_spill();
  unmap_pages(pages_);
}

PagedStorage* PagedStorage::behind(const Storage& storage) {
  if (const auto* window = dynamic_cast<const WindowStorage*>(&storage)) {
    return behind(*window->whole);
  }
  return const_cast<PagedStorage*>(dynamic_cast<const PagedStorage*>(&storage));
}

bool PagedStorage::remap(Backing backing, int file, index_t offset) {
  const auto map = [&](int rights, int kind) {
    return mmap(start(), pages_.bytes, rights, kind | MAP_FIXED, file, offset) != MAP_FAILED;
  };
  // Other libraries may ignore that memory is read-only. Their writes then go to a private copy,
  // where the system allows one, and do not end the process.
  const int kind = backing >= Backing::shared_file
                       ? MAP_SHARED
                       : MAP_PRIVATE | MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0);
  if (!map(PROT_READ | PROT_WRITE, kind) &&
      !(backing == Backing::read_only_file && map(PROT_READ, MAP_SHARED))) {
    return false;
  }
  backing_ = backing;
  return true;
}

// ---- Writing ----

const void* PagedStorage::this_thread() {
  thread_local char mark;
  return &mark;
}

void PagedStorage::begin_write() {
  if (is_read_only()) {
    fail(ErrorKind::value, "the array is read-only; load it with mmap_mode='r+' or 'c' to write");
  }
  if (const void* known = writer_; known != this_thread() && known != this) {
    const auto guard = lock(LockId::memory);  // So a spill is either over, or will see this.
    writer_ = writer_ ? this : this_thread();
  }
  if (child_reads_file_ && !try_spill()) {
    fail(ErrorKind::memory, "a forked process reads this spilled array, and the system allows no ",
         "private mapping of it (see vm.overcommit_memory); write to a copy instead");
  }
}

WrittenPages::Growth PagedStorage::announce(const ScatteredWrite& write) {
  begin_write();
  return is_lazy() ? written_.growth(write) : WrittenPages::Growth();
}

void PagedStorage::add(const WrittenPages::Growth& growth) {
  const auto guard = lock(LockId::memory);
  is_lazy() ? written_.add(growth) : release_held(growth.bytes);
}

void PagedStorage::will_write(ByteRange range) {
  begin_write();
  if (!is_lazy()) return;
  const bool whole = pages_.bytes - range.bytes < max(2 * page_size(), pages_.bytes / 64);
  // This may spill whoever else is writing, which would lose what another thread is filling in.
  if (whole) fill(1, bytes_, [&](index_t) { return data; });
  if (!is_lazy()) return;
  const ByteRange taken = whole ? pages_ : range;
  const ScatteredWrite write{this, 1, taken.bytes, [&](index_t) { return taken.start; }};
  const auto is_available = [&] { return try_commit_writes({&write, 1}, 0); };
  if (!whole) {
    commit_writes({&write, 1}, 0);
  } else if (const WrittenPages::Growth all = written_.growth_to_whole();
             all.bytes == 0 ? is_available() : try_hold(all.bytes, is_available)) {
    const auto guard = lock(LockId::memory);
    if (!is_lazy()) return release_held(all.bytes);
    written_.add(all);
    filled_ = true;
  } else {
    spill(true, [] { return true; });
  }
  // Huge pages are used only where a write fills them.
  if (backing_ == Backing::zeros) advise_huge_pages(aligned_inside(range, kHugePage), true);
}

void PagedStorage::will_write_scattered(index_t count, index_t bytes, RangeStarts start) {
  begin_write();
  const ScatteredWrite write{this, count, bytes, start};
  if (is_lazy()) commit_writes({&write, 1}, 0);
  if (is_on_disk()) read_ahead(pages_, count, bytes, start, tells_residence_);
}

bool PagedStorage::discard(ByteRange range) {
  const bool is_whole = range.bytes == bytes_;
  if (pending_fill ? !is_whole : range.bytes < kDiscardedFrom) return false;
  if (!give_back(range)) return false;
  if (is_whole) set_pending(nullptr);
  return true;
}

bool PagedStorage::give_back(ByteRange range) {
  if (spilled_) return range.bytes == bytes_ && unspill();
  const ByteRange pages = range.bytes == bytes_ ? pages_ : aligned_inside(range, page_size());
  if (backing_ != Backing::zeros) return false;
  if (!discard_pages(pages)) return false;
  if (pages.bytes < range.bytes) {
    const std::byte* end = pages.start + pages.bytes;
    for (const ByteRange edge : {ByteRange{range.start, pages.start - range.start},
                                 ByteRange{end, range.start + range.bytes - end}}) {
      // One that is zero already must not take a page for it.
      if (!is_zero(edge)) std::memset(data + (edge.start - data), 0, edge.bytes);
    }
  }
  advise_huge_pages(pages, false);
  const auto guard = lock(LockId::memory);
  filled_ = false;
  written_.remove(pages);
  return true;
}

void PagedStorage::flush() {
  if (backing_ == Backing::shared_file && msync(start(), pages_.bytes, MS_SYNC) != 0) {
    fail(ErrorKind::file, "flush: writing to the file failed: ", std::strerror(errno));
  }
}

// ---- Reading ----

// Reading an untouched page takes no page, but it does take a page table.
void PagedStorage::will_read(ByteRange range) {
  if (is_lazy()) commit_host(range.bytes / page_table_span() * page_size());
}

void PagedStorage::will_read_scattered(index_t count, index_t bytes, RangeStarts place) {
  if (is_on_disk()) return read_ahead(pages_, count, bytes, place, tells_residence_);
  const index_t tables = ceil_div(pages_.bytes, page_table_span());
  const index_t bound = min(count, tables) * page_size();
  if (filled_ || try_commit(bound)) return;
  std::vector<bool> needed(tables);
  for (index_t i = 0, spare = spare_memory(); i < count; ++i) {
    if (i % 4096 == 0) allow_interrupt();
    auto table = needed[(place(i) - data) / page_table_span()];
    if (!table && (spare -= page_size()) < 0) refuse_memory("up to ", bound);
    table = true;
  }
}

// ---- Making blocks ----

std::shared_ptr<Storage> lazy_zeros(index_t bytes) { return std::make_shared<PagedStorage>(bytes); }

WindowStorage::WindowStorage(std::shared_ptr<Storage> whole, index_t offset)
    : Storage(whole->data + offset), whole(std::move(whole)) {
  in_file = this->whole->in_file;
  if (in_file) in_file->offset += offset;
}

}  // namespace widend

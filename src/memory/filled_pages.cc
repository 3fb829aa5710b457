// The pages of a paged block that may hold anything but zeros. The system knows of all that were
// touched. Where it does not tell, they are those that widend wrote, and those that it lent.
#include <algorithm>

#include "core/threads.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"

namespace widend {

void PagedStorage::begin_loan(ByteRange range) {
  index_t first = range.start - pages_.start, last = first + range.bytes;
  first -= first % page_size();
  last = round_up(last, page_size());
  const auto guard = lock(LockId::memory);
  auto next = lent_.upper_bound(last);
  while (next != lent_.begin() && std::prev(next)->second >= first) {
    first = min(first, std::prev(next)->first);
    last = max(last, std::prev(next)->second);
    lent_.erase(std::prev(next));
  }
  lent_[first] = last;
  ++loans_;
}

void PagedStorage::for_each_filled(ByteRange range, FunctionRef<void(ByteRange)> visit) {
  std::vector<PageRange> runs;
  const auto note = [&](ByteRange run) {
    if (runs.size() == runs.capacity()) commit_host(32 * std::ssize(runs));
    runs.push_back({run.start - pages_.start, run.start + run.bytes - pages_.start});
  };
  bool guesses = false;
  if (has_holes()) {
    for_each_backed(note);
    written_.for_each_run(range, true, note);
    if (!for_each_touched(range, note)) {
      const auto guard = lock(LockId::memory);
      for (const auto& [first, last] : lent_) runs.push_back({first, last});
      guesses = !lent_.empty();
    }
  } else {
    note(range);
  }
  std::ranges::sort(runs, {}, &PageRange::first);
  index_t next = range.start - pages_.start;
  const index_t end = next + range.bytes;
  for (const PageRange run : runs) {
    const index_t last = min(end, run.last);
    for (next = max(next, run.first); next < last;) {
      allow_interrupt();
      const ByteRange piece{pages_.start + next, min(last - next, kHugePage - next % kHugePage)};
      if (guesses) commit_host(piece.bytes);
      visit(piece);
      if (guesses) give_back_zeros(piece);
      next += piece.bytes;
    }
  }
}

// Under gVisor, reading an untouched page takes a page. Only one that nobody can be about to write
// is given back.
void PagedStorage::give_back_zeros(ByteRange range) {
  const auto guard = lock(LockId::memory);
  if (loans_ > 0 || backing_ != Backing::zeros || filled_) return;
  written_.for_each_run(aligned_inside(range, page_size()), false, [&](ByteRange run) {
    if (is_zero(run)) return void(discard_pages(run));
    for (index_t at = 0; at < run.bytes; at += page_size()) {
      const ByteRange page{run.start + at, page_size()};
      if (is_zero(page)) discard_pages(page);
    }
  });
}

}  // namespace widend

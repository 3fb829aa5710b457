#include "memory/written_pages.h"

#include <bit>

#include "core/threads.h"
#include "memory/host_memory.h"
#include "memory/pages.h"

namespace widend {
namespace {

constexpr index_t kRangesPerTask = 1 << 14;

// Counts the numbers that a set lacks. Those that the interval before had too count once.
struct NewMembers {
  const PageSet& set;
  index_t count = 0;
  PageRange before{};

  void add(PageRange numbers) {
    const PageRange whole = numbers;
    if (before.first <= numbers.first) numbers.first = max(numbers.first, before.last);
    set.for_each_run(numbers, false, [&](PageRange run) { count += run.last - run.first; });
    before = whole;
  }
};

}  // namespace

WrittenPages::WrittenPages(ByteRange block)
    : block_(block),
      shift_(std::countr_zero(static_cast<std::uint64_t>(page_size()))),
      pages_(pages_of(block).last),
      tables_(tables_of(pages_of(block)).last) {}

PageRange WrittenPages::pages_of(ByteRange range) const {
  if (range.bytes == 0) return {};
  const index_t offset = range.start - block_.start;
  return {offset >> shift_, ((offset + range.bytes - 1) >> shift_) + 1};
}

PageRange WrittenPages::tables_of(PageRange pages) const {
  const index_t entries = page_table_span() >> shift_;
  return {pages.first / entries, ceil_div(pages.last, entries)};
}

// As for arrays that are not lazy, little is free, and all costs no more than its size.
index_t WrittenPages::cost(index_t bytes) const {
  return bytes < kMappedFrom ? 0 : min(bytes, block_.bytes);
}

index_t WrittenPages::used_bytes() const { return (pages_.size() + tables_.size()) << shift_; }

WrittenPages::Growth WrittenPages::growth(const ScatteredWrite& write) const {
  if (pages_.size() == block_.bytes >> shift_) return {};
  if (write.count == 1) {
    const PageRange pages = pages_of({write.start(0), write.bytes});
    if (pages_.find(pages, false) == pages.last) return {};
  }

  // Each run has a new page, but for a task's first. The list must not itself fill the memory.
  const index_t tasks = ceil_div(write.count, kRangesPerTask);
  const index_t most = (max(memory_limit(), kMappedFrom) >> shift_) + tasks;
  std::atomic<index_t> listed = 0;
  std::vector<std::vector<PageRange>> found(tasks);
  parallel_for(write.count, kRangesPerTask, [&](index_t first, index_t last) {
    if (listed > most) return;
    std::vector<PageRange>& runs = found[first / kRangesPerTask];
    for (index_t i = first; i < last; ++i) {
      pages_.for_each_run(pages_of({write.start(i), write.bytes}), false, [&](PageRange run) {
        if (runs.empty() || run.first < runs.back().first || run.first > runs.back().last) {
          runs.push_back(run);
        }
        runs.back().last = max(runs.back().last, run.last);
      });
    }
    listed += std::ssize(runs);
  });
  if (listed > most) return {{}, listed << shift_, false};

  Growth growth;
  NewMembers pages{pages_}, tables{tables_};
  for (const std::vector<PageRange>& runs : found) {
    for (PageRange run : runs) {
      pages.add(run);
      tables.add(tables_of(run));
      growth.pages.push_back(run);
    }
  }
  growth.bytes = max(0, cost(used_bytes() + ((pages.count + tables.count) << shift_)) - held_);
  return growth;
}

void WrittenPages::add(const Growth& growth) {
  held_ += growth.bytes;
  for (PageRange run : growth.pages) {
    pages_.assign(run, true);
    tables_.assign(tables_of(run), true);
  }
  wait_for_report();
}

void WrittenPages::remove(ByteRange pages) {
  const PageRange numbers = pages_of(pages);
  pages_.assign(numbers, false);
  tables_.for_each_run(tables_of(numbers), true, [&](PageRange run) {
    const index_t entries = page_table_span() >> shift_, all = block_.bytes >> shift_;
    for (index_t table = run.first; table < run.last; ++table) {
      const PageRange own{table * entries, min(all, (table + 1) * entries)};
      if (pages_.find(own, true) == own.last) tables_.assign({table, table + 1}, false);
    }
  });
  wait_for_report();
}

// Another thread may have added some of the same pages since they were counted.
void WrittenPages::wait_for_report() {
  const index_t now = cost(used_bytes());
  release_held(held_.exchange(now) - now);
}

void WrittenPages::for_each_run(ByteRange range, bool written,
                                FunctionRef<void(ByteRange)> visit) const {
  pages_.for_each_run(pages_of(range), written, [&](PageRange run) {
    visit({block_.start + (run.first << shift_), (run.last - run.first) << shift_});
  });
}

}  // namespace widend

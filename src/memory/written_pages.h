// Which pages of a lazy block widend has written, and what they count against the memory limit.
// The system cannot be asked: that is too slow for every write, and some kernels do not tell.
#pragma once

#include <vector>

#include "memory/memory_budget.h"
#include "memory/page_set.h"

namespace widend {

class WrittenPages {
 public:
  explicit WrittenPages(ByteRange block);
  ~WrittenPages() { release_held(held_); }

  // The pages that a write would add, and by how much that would raise `held`.
  struct Growth {
    std::vector<PageRange> pages;
    index_t bytes = 0;
    bool is_complete = true;  // Counting stops once the pages are more than the whole limit.
  };

  Growth growth(const ScatteredWrite& write) const;
  Growth growth_to_whole() const { return {{pages_of(block_)}, cost(block_.bytes) - held_}; }

  // The caller of each holds LockId::memory. For the first it has held `growth.bytes`.
  void add(const Growth& growth);
  void remove(ByteRange pages);

  void for_each_run(ByteRange range, bool written, FunctionRef<void(ByteRange)> visit) const;

 private:
  PageRange pages_of(ByteRange range) const;
  PageRange tables_of(PageRange pages) const;
  index_t cost(index_t bytes) const;
  index_t used_bytes() const;
  void wait_for_report();

  const ByteRange block_;
  const int shift_;  // From bytes to pages.
  PageSet pages_;
  PageSet tables_;  // A scattered row takes a page table as well as a page.
  std::atomic<index_t> held_ = 0;
};

}  // namespace widend

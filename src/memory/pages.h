// What the operating system does with pages.
#pragma once

#include <array>

#include "core/storage.h"

namespace widend {

inline constexpr index_t kHugePage = 2 * kMiB;

index_t page_size();

// The span that one page of page-table entries covers.
inline index_t page_table_span() { return page_size() * (page_size() / 8); }

// Maps untouched zero pages, with no claim on swap. Returns null if the system refuses.
std::byte* map_pages(index_t bytes);
void unmap_pages(ByteRange range);

void advise_huge_pages(ByteRange range, bool wanted);

// Turns whole pages back into untouched zeros; false if this system cannot.
bool discard_pages(ByteRange range);

// Moves the contents of mapped pages to other, untouched ones, and unmaps the first. It never holds
// more than a little of them twice. `from` is whole huge pages, each of which lies in one mapping.
void move_pages(ByteRange from, std::byte* to);

// Whether /proc/self/pagemap tells the truth. Sandboxes such as gVisor lack it, or leave it blank.
bool has_pagemap();

// Calls visit(run) for ascending runs that cover every page of `range` that has been touched,
// whether it is in memory or in swap. Returns false if the system did not tell of them all.
bool for_each_touched(ByteRange range, FunctionRef<void(ByteRange)> visit);

// Throws, naming the setting, if a mapping was refused because the process has too many.
void refuse_if_out_of_mappings();

bool is_zero(ByteRange range);

// The part of `range` made of whole, aligned blocks.
ByteRange aligned_inside(ByteRange range, index_t block);

// Adds up the memory that writing to ascending ranges would newly commit, page tables included.
// Where the system does not tell, every page counts as new.
class CommitCounter {
 public:
  CommitCounter();
  CommitCounter(const CommitCounter&) = delete;
  ~CommitCounter();

  // Stops early once the total passes `limit`.
  void add(ByteRange range, index_t limit);
  index_t total() const { return total_; }

 private:
  static constexpr index_t kWindow = 512;

  void load_window(index_t window);

  int pagemap_;
  index_t total_ = 0;
  index_t last_page_ = -1;
  index_t window_ = -1;
  std::array<std::uint64_t, kWindow> entries_;
};

}  // namespace widend

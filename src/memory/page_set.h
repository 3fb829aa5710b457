// A set of page numbers, which takes memory and time only for the stretches that have any.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "widend/base.h"

namespace widend {

// From `first` up to, but without, `last`.
struct PageRange {
  index_t first, last;
};

// Any number of threads may read it while one changes it.
class PageSet {
 public:
  explicit PageSet(index_t capacity) : branches_(ceil_div(capacity, kBranchPages)) {}
  PageSet(const PageSet&) = delete;
  ~PageSet();

  // The first of `pages` that is a member, or that is not; else `pages.last`.
  index_t find(PageRange pages, bool member) const {
    for (index_t page = pages.first; page < pages.last;) {
      const Branch* branch = branches_[page / kBranchPages];
      const Leaf* leaf = branch ? (*branch)[page % kBranchPages / kLeafPages].load() : nullptr;
      index_t step = branch ? kLeafPages : kBranchPages;
      if (leaf) {
        const std::uint64_t word = (*leaf)[page % kLeafPages / kWordPages];
        const std::uint64_t hits = (member ? word : ~word) >> page % kWordPages;
        if (hits) return min(pages.last, page + __builtin_ctzll(hits));
        step = kWordPages;
      } else if (!member) {
        return page;
      }
      page += step - page % step;
    }
    return pages.last;
  }

  // Visits the runs of members among `pages`, or of the others.
  template <class Visit>
  void for_each_run(PageRange pages, bool member, const Visit& visit) const {
    while ((pages.first = find(pages, member)) < pages.last) {
      const index_t end = find(pages, !member);
      visit(PageRange{pages.first, end});
      pages.first = end;
    }
  }

  void assign(PageRange pages, bool member);
  index_t size() const { return size_; }

 private:
  static constexpr index_t kWordPages = 64, kLeafPages = 64 * kWordPages;
  static constexpr index_t kBranchPages = 512 * kLeafPages;
  using Leaf = std::array<std::atomic<std::uint64_t>, kLeafPages / kWordPages>;
  using Branch = std::array<std::atomic<Leaf*>, kBranchPages / kLeafPages>;

  std::atomic<std::uint64_t>& word_of(index_t page);

  std::vector<std::atomic<Branch*>> branches_;
  std::atomic<index_t> size_ = 0;
};

}  // namespace widend

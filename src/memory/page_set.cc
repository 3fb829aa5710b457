#include "memory/page_set.h"

namespace widend {

PageSet::~PageSet() {
  for (const Branch* branch : branches_) {
    if (!branch) continue;
    for (const Leaf* leaf : *branch) delete leaf;
    delete branch;
  }
}

std::atomic<std::uint64_t>& PageSet::word_of(index_t page) {
  std::atomic<Branch*>& branch = branches_[page / kBranchPages];
  if (!branch) branch = new Branch{};
  std::atomic<Leaf*>& leaf = (*branch.load())[page % kBranchPages / kLeafPages];
  if (!leaf) leaf = new Leaf{};
  return (*leaf.load())[page % kLeafPages / kWordPages];
}

void PageSet::assign(PageRange pages, bool member) {
  for_each_run(pages, !member, [&](PageRange run) {
    for (index_t page = run.first, count; page < run.last; page += count) {
      count = min(run.last - page, kWordPages - page % kWordPages);
      word_of(page) ^= ~std::uint64_t{0} >> (kWordPages - count) << page % kWordPages;
      size_ += member ? count : -count;
    }
  });
}

}  // namespace widend

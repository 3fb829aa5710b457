// Finding the least of many numbers that keep changing, without a scan.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "memory/growable_block.h"

namespace widend::cpu {

// A tree of the minima of 16, 256, ... neighbours in a list, which takes half a byte for each.
class MinTree {
 public:
  static constexpr index_t kFanOut = 16;

  // Only the bits of `mask` count.
  explicit MinTree(index_t mask) : mask_(mask) {}

  // Makes room for a list of that length, or throws.
  void reserve(index_t length);

  // INT64_MAX for an empty list.
  index_t least() const { return levels_.back().data() ? node(kLevels - 1, 0) : INT64_MAX; }

  // Whether raising that number would change the tree.
  bool is_least_of_leaf(std::span<const index_t> list, index_t position) const {
    return (list[position] & mask_) == node(0, position / kFanOut);
  }

  // Reads the leaves again. Leaf i covers the positions from kFanOut * i on.
  void refresh(std::span<const index_t> list, std::vector<index_t> leaves);

  // Appends the positions of all numbers up to `most`, ascending.
  void collect(std::vector<index_t>& positions, std::span<const index_t> list, index_t most) const;

  index_t bytes() const;
  void swap(MinTree& other);

 private:
  static constexpr int kLevels = 10;
  static constexpr index_t kAhead = 12;

  // Nodes are stored as their distance from the greatest number, so that new memory is empty.
  index_t node(int level, index_t i) const { return INT64_MAX - levels_[level].as<index_t>()[i]; }

  const index_t mask_;
  std::array<GrowableBlock, kLevels> levels_;
};

}  // namespace widend::cpu

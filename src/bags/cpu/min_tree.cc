#include "bags/cpu/min_tree.h"

#include "widend/error.h"

namespace widend::cpu {

void MinTree::reserve(index_t length) {
  if (length > index_t{1} << 4 * kLevels)
    fail(ErrorKind::value, "a table that evicts can hold at most 2^40 rows");
  for (GrowableBlock& level : levels_) {
    length = ceil_div(max(length, 1), kFanOut);
    level.grow(8 * round_up(length, kFanOut));
  }
}

void MinTree::refresh(std::span<const index_t> list, std::vector<index_t> nodes) {
  for (int level = 0; level < kLevels && !nodes.empty(); ++level) {
    index_t* const own = levels_[level].as<index_t>();
    index_t parents = 0;
    for (const index_t i : nodes) {
      index_t distance = 0;
      if (level == 0) {
        for (index_t at = i * kFanOut; at < min(std::ssize(list), (i + 1) * kFanOut); ++at)
          distance = max(distance, INT64_MAX - (list[at] & mask_));
      } else {
        const index_t* children = levels_[level - 1].as<index_t>() + i * kFanOut;
        for (index_t k = 0; k < kFanOut; ++k) distance = max(distance, children[k]);
      }
      if (std::exchange(own[i], distance) == distance) continue;
      if (parents == 0 || nodes[parents - 1] != i / kFanOut) nodes[parents++] = i / kFanOut;
    }
    nodes.resize(parents);
  }
}

void MinTree::collect_under(std::vector<index_t>& positions, std::span<const index_t> list,
                            index_t most, int level, index_t i) const {
  const index_t first = i * kFanOut;
  if (level == 0) {
    index_t found[kFanOut], count = 0;
    for (index_t at = first; at < min(std::ssize(list), first + kFanOut); ++at) {
      found[count] = at;
      count += (list[at] & mask_) <= most;
    }
    positions.insert(positions.end(), found, found + count);
    return;
  }
  for (index_t child = first; child < first + kFanOut; ++child) {
    if (node(level - 1, child) <= most) collect_under(positions, list, most, level - 1, child);
  }
}

index_t MinTree::bytes() const {
  index_t total = 0;
  for (const GrowableBlock& level : levels_) total += level.size();
  return total;
}

void MinTree::swap(MinTree& other) {
  for (int level = 0; level < kLevels; ++level) levels_[level].swap(other.levels_[level]);
}

}  // namespace widend::cpu

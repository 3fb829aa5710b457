#include "bags/cpu/min_tree.h"

#include "device/cpu/prefetch.h"
#include "widend/error.h"

namespace widend::cpu {
namespace {

void prefetch_group(const index_t* first) {
  prefetch_row(reinterpret_cast<const std::byte*>(first), 8 * MinTree::kFanOut);
}

}  // namespace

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
    for (index_t n = 0; n < std::ssize(nodes); ++n) {
      const index_t i = nodes[n], later = nodes[min(n + kAhead, std::ssize(nodes) - 1)];
      prefetch_group((level == 0 ? list.data() : levels_[level - 1].as<index_t>()) +
                     later * kFanOut);
      __builtin_prefetch(own + later);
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

// It goes level by level, so that it knows what it will read next.
void MinTree::collect(std::vector<index_t>& positions, std::span<const index_t> list,
                      index_t most) const {
  if (least() > most) return;
  std::vector<index_t> nodes{0}, children;
  for (int level = kLevels - 1; level >= 0; --level) {
    const index_t* below = level == 0 ? list.data() : levels_[level - 1].as<index_t>();
    std::vector<index_t>& kept = level == 0 ? positions : children;
    for (index_t n = 0; n < std::ssize(nodes); ++n) {
      prefetch_group(below + nodes[min(n + kAhead, std::ssize(nodes) - 1)] * kFanOut);
      const index_t first = nodes[n] * kFanOut;
      const index_t last = level == 0 ? min(std::ssize(list), first + kFanOut) : first + kFanOut;
      index_t found[kFanOut], count = 0;
      for (index_t at = first; at < last; ++at) {
        found[count] = at;
        count += (level == 0 ? below[at] & mask_ : INT64_MAX - below[at]) <= most;
      }
      kept.insert(kept.end(), found, found + count);
    }
    nodes.swap(children);
    children.clear();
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

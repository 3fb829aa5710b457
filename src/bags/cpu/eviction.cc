#include "bags/cpu/eviction.h"

#include <algorithm>
#include <numeric>

#include "bags/common/row_bits.h"

namespace widend::cpu {

Evictor::Evictor(const TableSettings& settings)
    : capacity_(settings.capacity),
      ttl_(settings.ttl),
      by_frequency_(settings.eviction == Eviction::lfu),
      order_(INT64_MAX),
      ages_((index_t{1} << kCountShift) - 1) {}

void Evictor::reserve(std::span<const index_t> usage, index_t rows, index_t step) {
  if (step >= (index_t{1} << 33) - 1)
    fail(ErrorKind::value, "a table with a `capacity` or a `ttl` takes at most 2^33 - 2 updates");
  order_.reserve(rows);
  if (has_ages()) ages_.reserve(rows);
  if (!is_stale_) return;
  changed_.resize(ceil_div(std::ssize(usage), MinTree::kFanOut));
  std::iota(changed_.begin(), changed_.end(), 0);
  refresh(usage);
  is_stale_ = false;
}

index_t Evictor::tick(index_t& clock, index_t step) const {
  const index_t start = min(step, index_t{1} << 33) << 24;
  clock = max(min(clock, INT64_MAX - 2) + 1, start);
  if (by_frequency_) return start >> (24 - step_shift()) | clock % 64;
  return ttl_ > 0 ? min(clock, start + (1 << 24) - 1) : clock;
}

void Evictor::refresh(std::span<const index_t> usage) {
  if (has_ages()) ages_.refresh(usage, changed_);
  order_.refresh(usage, std::exchange(changed_, {}));
}

std::vector<index_t> Evictor::choose(std::span<index_t> usage, index_t step, KeysOf keys_of) {
  std::vector<index_t> chosen;
  const auto drop_from = [&](index_t first) {
    for (index_t row : std::span(chosen).subspan(first)) {
      usage[row] = INT64_MAX;
      note_change(row);
    }
    refresh(usage);
  };
  refresh(usage);
  if (ttl_ > 0 && step >= ttl_) {
    (has_ages() ? ages_ : order_).collect(chosen, usage, ((step - ttl_ + 1) << step_shift()) - 1);
    drop_from(0);
  }
  const index_t rows = std::ssize(usage), fewest = capacity_ - capacity_ / 10;
  while (capacity_ > 0 && rows - std::ssize(chosen) > capacity_ && order_.least() < INT64_MAX) {
    const index_t first = std::ssize(chosen);
    order_.collect(chosen, usage, order_.least());
    if (rows - std::ssize(chosen) < fewest) {
      // Too many tie, so a hash of their keys decides.
      const std::span tied = std::span(chosen).subspan(first);
      std::vector<index_t> keys(tied.size());
      keys_of(keys.data(), tied);
      std::vector<std::uint64_t> hashes(keys.size());
      std::ranges::transform(keys, hashes.begin(), [](index_t key) { return scramble(key); });
      const auto cut = hashes.begin() + (rows - first - fewest);
      std::ranges::nth_element(hashes, cut);
      index_t end = first;
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (scramble(keys[i]) < *cut) chosen[end++] = tied[i];
      }
      chosen.resize(end);
    }
    drop_from(first);
  }
  return chosen;
}

void Evictor::swap(Evictor& other) {
  order_.swap(other.order_);
  ages_.swap(other.ages_);
  std::swap(is_stale_, other.is_stale_);
}

}  // namespace widend::cpu

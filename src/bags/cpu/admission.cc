#include "bags/cpu/admission.h"

#include <algorithm>

namespace widend::cpu {

std::vector<index_t> Admission::plan(bags::NewKeys& arrivals, index_t rows) {
  const std::span keys = span_of(arrivals.keys);
  const index_t count = std::ssize(keys);
  std::vector<index_t> earlier(count), positions(count);
  counts_.find(earlier.data(), keys.data(), count);
  const index_t most =
      capacity_ > 0 ? max(12 * min(capacity_, INT64_MAX / 12), 1 << 16) : max(12 * rows, 1 << 24);
  index_t waiting = counts_.size(), rejected = 0;
  arrivals.admitted = 0;
  for (index_t i = 0; i < count; ++i) {
    const bool is_new = earlier[i] == kNoRow;
    earlier[i] = max(earlier[i], 0);
    const bool waits = earlier[i] < admit_after_ - arrivals.now[i] && (!is_new || waiting < most);
    waiting += waits && is_new;
    positions[i] = waits ? ~rejected++ : arrivals.admitted++;
  }
  counts_.reserve(waiting);
  std::vector<index_t> ordered(count), now(count);
  arrivals.earlier.resize(count);
  for (index_t i = 0; i < count; ++i) {
    const index_t at = positions[i] =
        positions[i] < 0 ? arrivals.admitted + ~positions[i] : positions[i];
    ordered[at] = keys[i];
    now[at] = arrivals.now[i];
    arrivals.earlier[at] = earlier[i];
  }
  arrivals.keys = array_of(ordered);
  arrivals.now = std::move(now);
  return positions;
}

void Admission::commit(const bags::NewKeys& arrivals) {
  const std::span keys = span_of(arrivals.keys), rejected = keys.subspan(arrivals.admitted);
  std::vector<index_t> done, counts;
  for (index_t i = 0; i < std::ssize(keys); ++i) {
    if (i >= arrivals.admitted) {
      counts.push_back(arrivals.earlier[i] + arrivals.now[i]);
    } else if (arrivals.earlier[i] > 0) {
      done.push_back(keys[i]);
    }
  }
  counts_.erase(done);
  counts_.assign(rejected, counts.data());
  note(done);
  note(rejected);
}

void Admission::forget(std::span<const index_t> keys) {
  const index_t before = counts_.size();
  counts_.erase(keys);
  if (counts_.size() < before) note(keys);
}

void Admission::note(std::span<const index_t> keys) {
  if (!is_listed_) return;
  is_listed_ = std::ssize(changed_) + std::ssize(keys) <= counts_.size() / 2;
  is_listed_ ? void(changed_.insert(changed_.end(), keys.begin(), keys.end())) : changed_.clear();
}

void Admission::assign(const Array& pairs) {
  std::vector<index_t> keys, counts, dropped;
  const std::span list = span_of(pairs);
  for (std::size_t i = 0; i < list.size(); i += 2) {
    (list[i + 1] > 0 ? keys : dropped).push_back(list[i]);
    if (list[i + 1] > 0) counts.push_back(min(list[i + 1], admit_after_ - 1));
  }
  counts_.erase(dropped);
  counts_.assign(keys, counts.data());
}

Array Admission::pairs() const {
  const Array list = Array::uninitialized({counts_.size(), 2}, DType::int64, Context{});
  auto *const first = list.writable<std::array<index_t, 2>>(), *next = first;
  counts_.for_each([&](index_t key, index_t count) { *next++ = {key, count}; });
  std::sort(first, next, [](const auto& a, const auto& b) { return a[0] < b[0]; });
  return list;
}

void Admission::list_changes(TableEdit& edit) const {
  edit.drops_other_waiting = !is_listed_;
  if (!is_listed_) return void(edit.written.waiting = pairs());
  std::vector<index_t> keys(changed_.begin(), changed_.end());
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  std::vector<index_t> counts(keys.size()), list;
  counts_.find(counts.data(), keys.data(), std::ssize(keys));
  for (std::size_t i = 0; i < keys.size(); ++i)
    list.insert(list.end(), {keys[i], max(counts[i], 0)});
  edit.written.waiting = array_of(list).reshaped({std::ssize(keys), 2});
}

void Admission::mark_saved() {
  changed_.clear();
  is_listed_ = true;
}

void Admission::swap(Admission& other) {
  counts_.swap(other.counts_);
  changed_.swap(other.changed_);
  std::swap(is_listed_, other.is_listed_);
}

}  // namespace widend::cpu

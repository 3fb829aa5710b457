#include "bags/sharded/routes.h"

#include <numeric>

#include "bags/cpu/key_index.h"
#include "device/cpu/cpu_device.h"
#include "device/transfer.h"

namespace widend::sharded {
namespace {

using bags::Batch;
using bags::Run;

constexpr index_t kLongBag = 64;

// Uninitialised scratch that counts as the library's memory.
template <class T>
class List {
 public:
  explicit List(index_t size)
      : array_(cpu::scratch({size, sizeof(T)}, DType::uint8)), items_(array_.writable<T>()) {}

  T* data() const { return items_; }
  T& operator[](index_t i) const { return items_[i]; }

 private:
  Array array_;
  T* items_;
};

std::vector<index_t> starts_of(const std::vector<index_t>& counts) {
  std::vector<index_t> starts(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  return starts;
}

// Which part of a table has an id, and in which row.
class Owners {
 public:
  Owners(const Layout& layout, index_t table)
      : parts(layout.parts(table)),
        keeps_ids_(layout.config.tables[table].rows == kGrowing),
        shift_(std::has_single_bit<std::uint64_t>(parts) ? bits_for(parts) : -1) {}

  index_t part(index_t id) const {
    return shift_ >= 0 ? id & (parts - 1) : id % parts + (id % parts < 0) * parts;
  }
  index_t row(index_t id) const {
    return keeps_ids_ ? id : shift_ >= 0 ? id >> shift_ : id / parts;
  }

  const index_t parts;

 private:
  const bool keeps_ids_;
  const int shift_;
};

// The route of one table's bags in one minibatch, with an entry for each id.
template <class T>
Route route_unmerged(const Owners owners, const Batch& batch, const std::vector<index_t>& features,
                     const std::vector<BagPositions>& positions) {
  const index_t *ids = batch.ids.data<index_t>(), *offsets = batch.offsets.data<index_t>();
  const T* weights = batch.weights ? batch.weights.data<T>() : nullptr;
  std::vector<index_t> counts(owners.parts);
  index_t bags = 0;
  for (index_t f : features) {
    const Run run = batch.runs[f];
    bags += run.bags;
    if (owners.parts == 1) counts[0] += run.last - run.first;
    for (index_t at = run.first; owners.parts > 1 && at < run.last; ++at)
      ++counts[owners.part(ids[at])];
  }
  Route route{.first_entry = starts_of(counts)};
  for (index_t& count : counts) count = min(count, bags);
  const std::vector<index_t> room = starts_of(counts);
  route.rows = cpu::scratch({route.first_entry.back()}, DType::int64);
  if (weights) route.weights = cpu::scratch(route.rows.shape(), batch.weights.dtype());
  route.ends = cpu::scratch({room.back()}, DType::int64);
  route.targets = cpu::scratch({room.back()}, DType::int64);
  index_t *const rows = route.rows.writable<index_t>(),
                 *const ends = route.ends.writable<index_t>(),
                 *const targets = route.targets.writable<index_t>();
  T* const scales = weights ? route.weights.writable<T>() : nullptr;

  std::vector<index_t> next = route.first_entry, closed = next, partials = room;
  for (index_t f : features) {
    const Run run = batch.runs[f];
    for (index_t bag = 0; bag < run.bags; ++bag) {
      if ((bag + 1) % (64 * kKiB) == 0) allow_interrupt();
      const index_t first = offsets[run.first_bag + bag], last = offsets[run.first_bag + bag + 1];
      if (owners.parts == 1) {
        std::copy(ids + first, ids + last, rows + next[0]);
        if (weights) std::copy(weights + first, weights + last, scales + next[0]);
        next[0] += last - first;
      }
      for (index_t at = first; owners.parts > 1 && at < last; ++at) {
        const index_t id = ids[at], entry = next[owners.part(id)]++;
        rows[entry] = owners.row(id);
        if (weights) scales[entry] = weights[at];
      }
      const auto close = [&](index_t part) {
        if (closed[part] == next[part]) return;
        targets[partials[part]] = positions[f].start + bag * positions[f].stride;
        ends[partials[part]++] = closed[part] = next[part];
      };
      if (last - first >= owners.parts) {
        for (index_t part = 0; part < owners.parts; ++part) close(part);
      } else {
        for (index_t at = first; at < last; ++at) close(owners.part(ids[at]));
      }
    }
  }
  route.first_partial = {0};
  for (index_t part = 0; part < owners.parts; ++part) {
    const index_t first = route.first_partial.back(), count = partials[part] - room[part];
    for (index_t* list : {ends, targets}) {
      if (first < room[part]) std::copy_n(list + room[part], count, list + first);
    }
    route.first_partial.push_back(first + count);
  }
  return route;
}

// A distinct id, and a distinct id of one bag.
struct Unique {
  index_t row, part, last_entry;
};
struct Entry {
  index_t unique, target, bucket;
  double weight;
};

// One table's ids. A hash table finds the repeats, so only a partition beyond its limits is sorted.
class Router {
 public:
  Router(const Layout& layout, const Batch& batch, index_t table, std::vector<index_t> features,
         const std::vector<BagPositions>& positions, index_t count)
      : layout_(layout),
        batch_(batch),
        features_(std::move(features)),
        positions_(positions),
        owners_(layout, table),
        parts_(owners_.parts),
        merges_(!layout.config.settings[table].counts_occurrences()),
        count_(count),
        uniques_(count),
        entries_(count),
        entry_of_(count) {}

  Route run(Partials partials, const PartitionLimits& limits) {
    route_.ids = route_.unique_ids = std::vector<index_t>(parts_);
    number_ids();
    layout_.real == DType::float64 ? merge<double>() : merge<float>();
    cut(limits);
    if (partials == Partials::of_rows) {
      list_rows();
    } else {
      layout_.real == DType::float64 ? list_bags<double>() : list_bags<float>();
    }
    return std::move(route_);
  }

 private:
  index_t buckets() const { return route_.minibatches * parts_; }

  // Calls visit(position) for each of the table's ids.
  template <class Visit>
  void for_each_position(const Visit& visit) const {
    for (index_t f : features_) {
      for (index_t at = batch_.runs[f].first, last = batch_.runs[f].last; at < last; ++at)
        visit(at);
    }
  }

  // Lists the distinct ids, and leaves each position's in `entry_of_`.
  void number_ids() {
    cpu::UniqueKeys unique(count_);
    index_t* numbers = entry_of_.data();
    for (index_t f : features_) {
      for (index_t at = batch_.runs[f].first, count; at < batch_.runs[f].last; at += count) {
        count = min(kMiB, batch_.runs[f].last - at);
        if (count == kMiB) allow_interrupt();
        unique.add(numbers, batch_.ids.data<index_t>() + at, count);
        numbers += count;
      }
    }
    const Array list = unique.list();
    const index_t *keys = list.data<index_t>(), uniques = list.size();
    const Owners owners = owners_;
    for (index_t u = 0; u < uniques; ++u) {
      const index_t part = owners.part(keys[u]);
      uniques_[u] = {owners.row(keys[u]), part, kNoRow};
      ++route_.unique_ids[part];
    }
    unique_count_ = uniques;
  }

  // With skewed ids, whether one is new to its bag cannot be predicted, so this does not branch.
  template <class T>
  void merge() {
    const index_t* offsets = batch_.offsets.data<index_t>();
    const T* weights = batch_.weights ? batch_.weights.data<T>() : nullptr;
    Unique* const uniques = uniques_.data();
    Entry* const entries = entries_.data();
    index_t *number = entry_of_.data(), *const ids = route_.ids.data(), count = 0;
    for (index_t f : features_) {
      const Run run = batch_.runs[f];
      for (index_t sample = 0, at = run.first; sample < run.bags; ++sample) {
        if ((sample + 1) % (64 * kKiB) == 0) allow_interrupt();
        const index_t first = count, target = positions_[f].start + sample * positions_[f].stride;
        for (const index_t end = offsets[run.first_bag + sample + 1]; at < end; ++at) {
          Unique& unique = uniques[*number];
          const index_t is_new = (unique.last_entry < first) | !merges_;
          const index_t own = unique.last_entry + is_new * (count - unique.last_entry);
          entries[count] = {*number, target, unique.part, 0};
          entries[own].weight += weights ? weights[at] : 1;
          *number++ = unique.last_entry = own;
          ids[unique.part] += is_new;
          count += is_new;
        }
      }
    }
    entry_count_ = count;
  }

  // Each partition is sorted by row and then sample, and cut wherever it reaches a limit.
  void cut(const PartitionLimits& limits) {
    const index_t most = min(limits.ids, std::ranges::max(route_.ids));
    if (most == std::ranges::max(route_.ids) &&
        std::ranges::max(route_.unique_ids) <= limits.unique_ids) {
      return;
    }
    // First each id's number of entries, and then the position of its next one.
    const List<index_t> positions(unique_count_), order(unique_count_);
    std::fill_n(positions.data(), unique_count_, 0);
    for (index_t e = 0; e < entry_count_; ++e) ++positions[entries_[e].unique];
    std::iota(order.data(), order.data() + unique_count_, 0);
    std::sort(order.data(), order.data() + unique_count_,
              [&](index_t a, index_t b) { return uniques_[a].row < uniques_[b].row; });
    struct Fill {
      index_t minibatch = 0, ids = 0, uniques = 0;
    };
    std::vector<Fill> fills(parts_);
    for (index_t i = 0; i < unique_count_; ++i) {
      Fill& fill = fills[uniques_[order[i]].part];
      if (fill.ids == most || fill.uniques == limits.unique_ids) fill = {fill.minibatch + 1};
      const index_t total = fill.ids + positions[order[i]], further = (total - 1) / most;
      positions[order[i]] = checked_mul(fill.minibatch, most) + fill.ids;
      fill = {fill.minibatch + further, total - further * most, further ? 1 : fill.uniques + 1};
      if (!limits.drops) route_.minibatches = max(route_.minibatches, fill.minibatch + 1);
    }
    for (index_t e = 0; e < entry_count_; ++e) {
      entries_[e].bucket += positions[entries_[e].unique]++ / most * parts_;
    }
    for (index_t i = 0; i < count_; ++i)
      route_.dropped += entries_[entry_of_[i]].bucket >= buckets();
  }

  void make_lists(const std::vector<index_t>& entries, const std::vector<index_t>& partials) {
    route_.first_entry = starts_of(entries);
    route_.first_partial = starts_of(partials);
    route_.rows = cpu::scratch({route_.first_entry.back()}, DType::int64);
    route_.ends = cpu::scratch({route_.first_partial.back()}, DType::int64);
  }

  template <class T>
  void list_bags() {
    const index_t kept = buckets();
    std::vector<index_t> entries(kept), partials(kept), last_target(kept, -1);
    const auto opens_partial = [&](const Entry& entry) {
      return std::exchange(last_target[entry.bucket], entry.target) != entry.target;
    };
    for (const Entry& entry : std::span(entries_.data(), entry_count_)) {
      if (entry.bucket >= kept) continue;
      ++entries[entry.bucket];
      partials[entry.bucket] += opens_partial(entry);
    }
    make_lists(entries, partials);
    route_.weights = cpu::scratch(route_.rows.shape(), layout_.real);
    route_.targets = cpu::scratch(route_.ends.shape(), DType::int64);
    index_t *rows = route_.rows.writable<index_t>(), *ends = route_.ends.writable<index_t>(),
            *targets = route_.targets.writable<index_t>();
    T* weights = route_.weights.writable<T>();
    entries = route_.first_entry;
    partials = route_.first_partial;
    last_target.assign(kept, -1);
    for (const Entry& entry : std::span(entries_.data(), entry_count_)) {
      if (entry.bucket >= kept) continue;
      const index_t at = entries[entry.bucket]++,
                    partial = (partials[entry.bucket] += opens_partial(entry)) - 1;
      rows[at] = uniques_[entry.unique].row;
      weights[at] = static_cast<T>(entry.weight);
      ends[partial] = at + 1;
      targets[partial] = entry.target;
    }
  }

  // A row goes in the minibatch of its first entry.
  void list_rows() {
    const index_t kept = buckets();
    const List<index_t> partial_of(unique_count_);
    std::vector<index_t> partials(kept);
    const auto for_each_row = [&](const auto& visit) {
      for (index_t e = 0, next = 0; e < entry_count_; ++e) {
        if (entries_[e].unique != next) continue;
        if (entries_[e].bucket < kept) visit(next, entries_[e].bucket);
        ++next;
      }
    };
    for_each_row([&](index_t, index_t bucket) { ++partials[bucket]; });
    make_lists(partials, partials);
    index_t *rows = route_.rows.writable<index_t>(), *ends = route_.ends.writable<index_t>();
    const index_t total = route_.rows.size();
    std::iota(ends, ends + total, 1);
    partials = route_.first_partial;
    for_each_row([&](index_t unique, index_t bucket) {
      rows[partial_of[unique] = partials[bucket]++] = uniques_[unique].row;
    });

    const auto for_each_occurrence = [&](const auto& visit) {
      index_t seen = 0;
      for_each_position([&](index_t at) {
        const Entry& entry = entries_[entry_of_[seen++]];
        if (entry.bucket < kept) visit(partial_of[entry.unique], at);
      });
    };
    // Partial p is counted at p + 2, so that filling moves each start from p + 1 to its end.
    const Array firsts = cpu::scratch({total + 2}, DType::int64);
    route_.first_target = firsts.rows(0, total + 1);
    route_.targets = cpu::scratch({count_ - route_.dropped}, DType::int64);
    index_t *first = firsts.writable<index_t>(), *targets = route_.targets.writable<index_t>();
    std::fill_n(first, total + 2, 0);
    for_each_occurrence([&](index_t partial, index_t) { ++first[partial + 2]; });
    std::partial_sum(first, first + total + 2, first);
    for_each_occurrence([&](index_t partial, index_t at) { targets[first[partial + 1]++] = at; });
  }

  const Layout& layout_;
  const Batch& batch_;
  const std::vector<index_t> features_;
  const std::vector<BagPositions>& positions_;
  const Owners owners_;
  const index_t parts_;
  const bool merges_;
  const index_t count_;
  const List<Unique> uniques_;  // These two are in the order of their first occurrence.
  const List<Entry> entries_;
  const List<index_t> entry_of_;  // For each of the table's ids.
  index_t unique_count_ = 0, entry_count_ = 0;
  Route route_;
};

}  // namespace

std::vector<BagPositions> bag_positions(const Layout& layout, const Batch& batch) {
  std::vector<BagPositions> positions;
  for (index_t f = 0, start = 0; f < std::ssize(batch.runs); ++f) {
    const index_t width = layout.config.tables[batch.runs[f].table].width;
    positions.push_back(batch.is_flat ? BagPositions{start, width}
                                      : BagPositions{layout.columns[f], layout.columns.back()});
    start += batch.runs[f].bags * width;
  }
  return positions;
}

std::vector<Route> routes_for(const Layout& layout, const Batch& batch, Partials partials,
                              const PartitionLimits& limits, bool counted) {
  const std::vector<BagPositions> positions = bag_positions(layout, batch);
  const bool merges = counted || limits.exist() || partials == Partials::of_rows ||
                      batch.ids.size() > kLongBag * (batch.offsets.size() - 1);
  const auto unmerged =
      layout.real == DType::float64 ? route_unmerged<double> : route_unmerged<float>;
  std::vector<std::vector<index_t>> features(layout.tables());
  std::vector<index_t> counts(layout.tables());
  for (index_t f = 0; f < std::ssize(batch.runs); ++f) {
    features[batch.runs[f].table].push_back(f);
    counts[batch.runs[f].table] += batch.runs[f].last - batch.runs[f].first;
  }
  std::vector<Route> routes(layout.tables());
  const index_t grain = grain_for(64 * (batch.ids.size() / layout.tables() + 1));
  parallel_for(layout.tables(), grain, [&](index_t t, index_t end) {
    for (; t < end; ++t) {
      routes[t] = merges ? Router(layout, batch, t, std::move(features[t]), positions, counts[t])
                               .run(partials, limits)
                         : unmerged({layout, t}, batch, features[t], positions);
    }
  });
  return routes;
}

}  // namespace widend::sharded

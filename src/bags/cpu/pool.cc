// The forward pass of embedding bags. Tasks are equal shares of the ids, whatever their tables and
// bags, so one big table or one long bag keeps every thread busy.
#include <numeric>

#include "bags/common/backend.h"
#include "bags/cpu/kernels.h"
#include "device/cpu/prefetch.h"
#include "device/cpu/weighted_sum.h"

namespace widend::cpu {
namespace {

class Pooler {
 public:
  Pooler(const Array& out, const PoolJob& job)
      : job_(job),
        out_(out.writable()),
        flat_(out.shape().rank() == 1),
        stride_(flat_ ? 0 : out.shape()[1]),
        dtype_(out.dtype()),
        offsets_(job.pooling == Pooling::none ? nullptr : job.offsets.data<index_t>()),
        stream_(worth_streaming(out.bytes())),
        bad_(job.ids.size()) {}

  std::optional<index_t> run() {
    goes_by_sample() ? pool_by_sample() : pool_by_feature();
    return bad_ < job_.ids.size() ? std::optional<index_t>(bad_) : std::nullopt;
  }

 private:
  // A server's batch has too few ids in each feature to keep many reads in flight. Taken sample by
  // sample, bags of one id and one width are a single run of segments, whose results are
  // contiguous.
  bool goes_by_sample() const {
    const Feature& first = job_.features[0];
    const index_t features = std::ssize(job_.features), bags = first.bags * features;
    const auto is_alike = [&](const Feature& f) { return !f.keyed && f.width == first.width; };
    if (flat_ || !offsets_ || job_.weights || first.bags > 1024 || features > kIdBlock ||
        job_.ids.size() != bags || !std::ranges::all_of(job_.features, is_alike))
      return false;
    index_t uneven = 0;
    for (index_t bag = 0; bag < bags; ++bag) uneven |= offsets_[bag] ^ bag;
    return uneven == 0;
  }

  void pool_by_sample() {
    const Feature& first = job_.features[0];
    const index_t features = std::ssize(job_.features);
    const index_t bytes = 2 * features * job_.format.row_bytes(first.width);
    const index_t tasks = ceil_div(first.bags, min(grain_for(bytes), kIdBlock / features));
    parallel_for(first.bags, ceil_div(first.bags, max(tasks, 1)), [&](index_t from, index_t to) {
      job_.ids.dtype() == DType::int64 ? pool_samples(job_.ids.data<index_t>(), from, to - from)
                                       : pool_samples(job_.ids.data<int>(), from, to - from);
    });
  }

  template <class Id>
  void pool_samples(const Id* ids, index_t first, index_t samples) {
    const index_t features = std::ssize(job_.features), width = job_.features[0].width;
    const index_t row_bytes = job_.format.row_bytes(width), bags = samples * features;
    const std::byte* addresses[kIdBlock + kRowLookahead];
    // The features' ids are too many short runs for the hardware to fetch ahead.
    for (const Feature& feature : job_.features) {
      prefetch_row(reinterpret_cast<const std::byte*>(ids + feature.first + first),
                   samples * index_t{sizeof(Id)});
    }
    for (index_t f = 0; f < features; ++f) {
      const Feature& feature = job_.features[f];
      const Id* own = ids + feature.first + first;
      const std::byte* const table = feature.table;
      const auto rows = static_cast<std::uint64_t>(feature.rows);
      bool any_bad = false;
      for (index_t i = 0; i < samples; ++i) {
        const index_t id = own[i];
        const bool is_bad = static_cast<std::uint64_t>(id) >= rows;
        addresses[i * features + f] = table + (is_bad ? 0 : id) * row_bytes;
        any_bad |= is_bad;
      }
      if (any_bad) note_bad_id(feature, feature.first + first, samples);
    }
    std::fill_n(addresses + bags, kRowLookahead, out_);
    // The offsets count 0, 1, 2, ..., so they bound the bags in any order.
    WeightedSums sums{job_.format.result(),
                      width,
                      offsets_,
                      bags,
                      SegmentMode::sum,
                      out_ + first * features * width * size_of(dtype_),
                      width};
    sums.rows = addresses;
    sum(sums);
  }

  void pool_by_feature() {
    std::vector<index_t> first_task{0};
    index_t total = 0;
    for (const Feature& feature : job_.features) {
      const index_t size = feature.last - feature.first + (offsets_ ? feature.bags : 0);
      total += size;
      first_task.push_back(first_task.back() + ceil_div(size, task_size(feature)));
    }
    const bool tiny = total <= task_size(job_.features[0]);
    parallel_for(first_task.back(), tiny ? first_task.back() : 1, [&](index_t task, index_t end) {
      for (; task < end; ++task) {
        const index_t f = last_at_most(first_task.data(), std::ssize(job_.features), task);
        const index_t size = task_size(job_.features[f]), first = (task - first_task[f]) * size;
        offsets_ ? pool_short_bags(f, first, first + size) : copy_rows(f, first, first + size);
      }
    });
    for (index_t f = 0; offsets_ && has_long_bags_ && f < std::ssize(job_.features); ++f) {
      pool_long_bags(f);
    }
  }

  index_t task_size(const Feature& feature) const {
    return weighted_sum_task_size(job_.format.row_bytes(feature.width));
  }

  // How many ids one call of the kernel takes, unless a single bag has more.
  index_t block_size(const Feature& feature) const {
    return min(kIdBlock, task_size(feature) / (feature.keyed ? 4 : 1));
  }

  index_t stride_of(const Feature& feature) const { return flat_ ? feature.width : stride_; }

  void* out_at(index_t row, const Feature& feature) const {
    return out_ + (row * stride_of(feature) + feature.column) * size_of(dtype_);
  }

  // Notes the first id of a range that is not in its table.
  void note_bad_id(const Feature& feature, index_t first, index_t count) {
    const DType dtype = job_.ids.dtype();
    const std::byte* ids = job_.ids.data() + first * size_of(dtype);
    // Another thread may have changed it back since it was seen.
    const index_t at =
        min(kernels().find_outside(dtype, ids, count, 0, feature.rows - 1), count - 1);
    for (index_t known = bad_; first + at < known;) bad_.compare_exchange_weak(known, first + at);
  }

  // Points the rows that a table lacks at their initial values, in the array returned.
  Array make_missing(const std::byte** addresses, const index_t* rows, const Feature& feature,
                     index_t first, index_t count) const {
    const index_t missing = std::count(rows, rows + count, kNoRow);
    const RowFormat format = job_.format;
    const index_t row_bytes = format.row_bytes(feature.width);
    const Array made = scratch({missing, row_bytes}, DType::uint8);
    const Array values = format.is_plain() ? Array() : scratch({feature.width}, format.dtype);
    std::byte* row = made.writable();
    for (index_t i = 0; i < count; ++i) {
      if (rows[i] >= feature.rows)
        addresses[i] = feature.more + (rows[i] - feature.rows) * row_bytes;
      if (rows[i] != kNoRow) continue;
      const index_t key = job_.ids.dtype() == DType::int64 ? job_.ids.data<index_t>()[first + i]
                                                           : job_.ids.data<int>()[first + i];
      bag_kernels().initial_row(values ? values.writable() : row, format.dtype, feature.initial,
                                key, feature.width);
      if (values) {
        with_float(format.dtype,
                   [&]<class T>() { format.quantize(row, values.data<T>(), feature.width); });
      }
      addresses[i] = std::exchange(row, row + row_bytes);
    }
    return made;
  }

  // See SumBlock.
  void pool(const Feature& feature, WeightedSums bags) {
    const index_t first = bags.bounds[0], count = bags.bounds[bags.segments] - first;
    const index_t row_bytes = job_.format.row_bytes(feature.width);
    const Array& list = feature.keyed ? job_.slots : job_.ids;
    const std::byte* ids = list.data() + first * size_of(list.dtype());
    const std::byte* addresses[kIdBlock + kRowLookahead];
    Array made;
    if (!kernels().locate(addresses, list.dtype(), ids, count, feature.table, feature.rows,
                          row_bytes)) {
      if (!feature.keyed) return note_bad_id(feature, first, count);
      made = make_missing(addresses, list.data<index_t>() + first, feature, first, count);
    }
    std::fill_n(addresses + count, kRowLookahead, ids);
    bags.rows = addresses;
    if (job_.weights) bags.weights = job_.weights.data() + first * size_of(job_.weights.dtype());
    sum(bags);
  }

  void sum(const WeightedSums& bags) const {
    job_.format.is_plain() ? kernels().weighted_segment_sum(bags)
                           : bag_kernels().pool_quantized(bags, job_.format.quantization);
  }

  // Without pooling, each id is a bag. [first, last) counts from the feature's first id.
  void copy_rows(index_t f, index_t first, index_t last) {
    const Feature& feature = job_.features[f];
    last = min(feature.last, feature.first + last);
    for (index_t at = feature.first + first, count; at < last; at += count) {
      count = min(block_size(feature), last - at);
      index_t list[kIdBlock + 1];
      const Array& rows = feature.keyed ? job_.slots : job_.ids;
      const std::byte* ids = rows.data() + at * size_of(rows.dtype());
      if (job_.format.is_plain() && !job_.weights &&
          kernels().find_outside(rows.dtype(), ids, count, 0, feature.rows - 1) == count) {
        // This clips, so the rows are safe even if another thread changes the ids after the check.
        kernels().resolve(list, rows.dtype(), ids, count, {.extent = feature.rows});
        kernels().gather(static_cast<std::byte*>(out_at(at, feature)), feature.table, list, count,
                         job_.format.row_bytes(feature.width), stream_);
        continue;
      }
      std::iota(list, list + count + 1, at);
      pool(feature,
           {dtype_, feature.width, list, count, SegmentMode::sum, out_at(at, feature), stride_});
    }
  }

  WeightedSums bags_of(const Feature& feature) const {
    return {
        job_.format.result(),       feature.width,      offsets_ + feature.first_bag, feature.bags,
        segment_mode(job_.pooling), out_at(0, feature), stride_of(feature),           flat_};
  }

  void pool_short_bags(index_t f, index_t first, index_t last) {
    const Feature& feature = job_.features[f];
    const auto pool_block = [&](WeightedSums bags) { pool(feature, bags); };
    if (sum_short_segments(bags_of(feature), block_size(feature), first, last, pool_block)) {
      has_long_bags_ = true;
    }
  }

  void pool_long_bags(index_t f) {
    const Feature& feature = job_.features[f];
    sum_long_segments(bags_of(feature), block_size(feature),
                      [&](WeightedSums bags) { pool(feature, bags); });
  }

  const PoolJob& job_;
  std::byte* const out_;
  const bool flat_;
  const index_t stride_;
  const DType dtype_;
  const index_t* const offsets_;
  const bool stream_;
  std::atomic<index_t> bad_;
  std::atomic<bool> has_long_bags_ = false;
};

}  // namespace

std::optional<index_t> pool(Device&, const Array& out, const PoolJob& job) {
  readable(job.ids);
  return Pooler(out, job).run();
}

}  // namespace widend::cpu

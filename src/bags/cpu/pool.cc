// The forward pass of embedding bags. Tasks are equal shares of the ids, whatever their tables and
// bags, so one big table or one long bag keeps every thread busy.
#include <numeric>

#include "device/cpu/cpu_device.h"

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
    // A task's size is counted in ids and bags, since an empty bag has an output to write too.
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
    return bad_ < job_.ids.size() ? std::optional<index_t>(bad_) : std::nullopt;
  }

 private:
  index_t task_size(const Feature& feature) const {
    return 4 * grain_for(max(job_.format.row_bytes(feature.width), 64));
  }

  // How many ids one call of the kernel takes, unless a single bag has more.
  index_t block_size(const Feature& feature) const {
    return min(kIdBlock, task_size(feature) / (feature.growing ? 4 : 1));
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

  // Points the rows that a growing table lacks at their initial values, in the array returned.
  Array make_missing(const std::byte** addresses, const index_t* rows, const Feature& feature,
                     index_t first, index_t count) const {
    const index_t missing = std::count(rows, rows + count, kNoRow);
    const RowFormat format = job_.format;
    const index_t row_bytes = format.row_bytes(feature.width);
    const Array made = scratch({missing, row_bytes}, DType::uint8);
    const Array values = format.is_plain() ? Array() : scratch({feature.width}, format.dtype);
    std::byte* row = made.writable();
    for (index_t i = 0; i < count; ++i) {
      if (rows[i] != kNoRow) continue;
      const index_t key = job_.ids.dtype() == DType::int64 ? job_.ids.data<index_t>()[first + i]
                                                           : job_.ids.data<int>()[first + i];
      kernels().initial_row(values ? values.writable() : row, format.dtype, feature.initial, key,
                            feature.width);
      if (values) {
        with_float(format.dtype,
                   [&]<class T>() { format.quantize(row, values.data<T>(), feature.width); });
      }
      addresses[i] = std::exchange(row, row + row_bytes);
    }
    return made;
  }

  // Pools the `bags` that lie between consecutive `bounds`, at most kIdBlock ids in all.
  void pool(const Feature& feature, const index_t* bounds, index_t bags, Pooling pooling, void* out,
            index_t stride, bool unrounded = false) {
    const index_t first = bounds[0], count = bounds[bags] - first;
    const index_t row_bytes = job_.format.row_bytes(feature.width);
    const Array& list = feature.growing ? job_.slots : job_.ids;
    const std::byte* ids = list.data() + first * size_of(list.dtype());
    const std::byte* addresses[kIdBlock + kPoolLookahead];
    Array made;
    if (!kernels().locate(addresses, list.dtype(), ids, count, feature, row_bytes)) {
      if (!feature.growing) return note_bad_id(feature, first, count);
      made = make_missing(addresses, list.data<index_t>() + first, feature, first, count);
    }
    std::fill_n(addresses + count, kPoolLookahead, ids);
    const void* weights =
        job_.weights ? job_.weights.data() + first * size_of(job_.weights.dtype()) : nullptr;
    kernels().pool({job_.format, feature.width, addresses, weights, bounds, bags, pooling, out,
                    stride, unrounded});
  }

  // Without pooling, each id is a bag. [first, last) counts from the feature's first id.
  void copy_rows(index_t f, index_t first, index_t last) {
    const Feature& feature = job_.features[f];
    last = min(feature.last, feature.first + last);
    for (index_t at = feature.first + first, count; at < last; at += count) {
      count = min(block_size(feature), last - at);
      index_t list[kIdBlock + 1];
      const Array& rows = feature.growing ? job_.slots : job_.ids;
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
      pool(feature, list, count, Pooling::sum, out_at(at, feature), stride_);
    }
  }

  // Takes the bags that have between `first` and `last` ids and bags before them in their feature.
  void pool_short_bags(index_t f, index_t first, index_t last) {
    const Feature& feature = job_.features[f];
    const index_t* bounds = offsets_ + feature.first_bag;
    const auto bag_from = [&](index_t size) {
      const auto before = [&](const index_t& start) {
        return start - feature.first + (&start - bounds) < size;
      };
      return std::partition_point(bounds, bounds + feature.bags, before) - bounds;
    };
    const auto is_short = [&](index_t bag) { return bounds[bag + 1] - bounds[bag] <= kPieceTerms; };
    const index_t block = block_size(feature);
    for (index_t bag = bag_from(first), end = bag_from(last), next; bag < end; bag = next) {
      next = bag + 1;
      if (!is_short(bag)) {
        has_long_bags_ = true;
        continue;
      }
      while (next < end && is_short(next) && bounds[next + 1] - bounds[bag] <= block) ++next;
      pool(feature, bounds + bag, next - bag, job_.pooling, out_at(bag, feature),
           stride_of(feature), flat_);
    }
  }

  void pool_long_bags(index_t f) {
    const Feature& feature = job_.features[f];
    const index_t* bounds = offsets_ + feature.first_bag;
    std::vector<index_t> bags, first_piece{0};
    for (index_t bag = 0; bag < feature.bags; ++bag) {
      const index_t length = bounds[bag + 1] - bounds[bag];
      if (length <= kPieceTerms) continue;
      bags.push_back(bag);
      first_piece.push_back(first_piece.back() + ceil_div(length, kPieceTerms));
    }
    const index_t width = feature.width, row_bytes = width * size_of(job_.format.real());
    const Array partials = scratch({first_piece.back(), width}, job_.format.real());
    std::byte* partial = partials.writable();
    const index_t most = ceil_div(block_size(feature), kPieceTerms);
    parallel_for(first_piece.back(), most, [&](index_t piece, index_t end) {
      for (index_t count; piece < end; piece += count) {
        const index_t i = last_at_most(first_piece.data(), std::ssize(bags), piece);
        count = min(end, first_piece[i + 1]) - piece;
        index_t cuts[kIdBlock / kPieceTerms + 1];
        for (index_t k = 0; k <= count; ++k) {
          cuts[k] = min(bounds[bags[i]] + (piece + k - first_piece[i]) * kPieceTerms,
                        bounds[bags[i] + 1]);
        }
        pool(feature, cuts, count, Pooling::sum, partial + piece * row_bytes, width, true);
      }
    });
    parallel_for(std::ssize(bags), grain_for(4 * row_bytes), [&](index_t i, index_t end) {
      for (; i < end; ++i) {
        finish_bag(out_at(bags[i], feature), partials.rows(first_piece[i], first_piece[i + 1]),
                   bounds[bags[i] + 1] - bounds[bags[i]]);
      }
    });
  }

  void finish_bag(void* out, const Array& pieces, index_t length) const {
    const index_t width = pieces.shape()[1];
    const auto divisor = pool_divisor<double>(job_.pooling, length);
    for (index_t column = 0; column < width; column += kSumColumns) {
      const index_t columns = min(kSumColumns, width - column);
      double sums[kSumColumns];
      kernels().sum_rows(
          sums, {pieces.data() + column * size_of(pieces.dtype()), pieces.dtype(), width, columns},
          pieces.shape()[0]);
      for (index_t c = 0; c < columns; ++c) sums[c] /= divisor;
      kernels().convert(dtype_, static_cast<std::byte*>(out) + column * size_of(dtype_),
                        DType::float64, sums, columns);
    }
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

std::optional<index_t> CpuDevice::pool(const Array& out, const PoolJob& job) {
  readable(job.ids);
  return Pooler(out, job).run();
}

}  // namespace widend::cpu

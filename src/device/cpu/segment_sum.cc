// Summing each segment's rows. Threads split the segments, never a target row, so there are no
// atomics. A popular id's segment is cut into pieces of a fixed length, so it is shared between
// threads in a way that does not depend on how many there are.
#include "device/cpu/cpu_device.h"
#include "device/transfer.h"

namespace widend::cpu {
namespace {

constexpr index_t kSegmentPiece = 2048;
constexpr index_t kSegmentBlock = 1024;

// A list of segments for the kernel, picked from all of them.
struct Picked {
  index_t starts[kSegmentBlock], ends[kSegmentBlock], rows[kSegmentBlock];
  index_t count = 0;

  // Written without a branch: on skewed ids `wanted` cannot be predicted.
  void add_if(bool wanted, index_t start, index_t end, index_t row) {
    starts[count] = start;
    ends[count] = end;
    rows[count] = row;
    count += wanted;
  }
};

class SegmentSummer {
 public:
  // `target` and `values` are (outer, rows, columns). Without `rows`, segment g replaces row g.
  SegmentSummer(const Array& target, std::byte* target_data, const index_t* rows,
                const Segments& segments, const Array& values)
      : target_(target),
        target_data_(target_data),
        values_(values),
        rows_(rows),
        starts_(segments.starts.data<index_t>()),
        positions_(segments.positions.data<index_t>()),
        segments_(segments.rows.size()),
        columns_(values.shape()[2]),
        tiles_(ceil_div(columns_, kSumColumns)) {}

  void run() const {
    sum_short_segments();
    sum_long_segments();
  }

 private:
  // The job for one outer step and one tile of columns, with no segments yet.
  SegmentSums job_for(index_t outer, index_t tile) const {
    const auto offset = [&](const Array& array) {
      return (outer * array.shape()[1] * columns_ + tile * kSumColumns) * size_of(array.dtype());
    };
    SegmentSums job{};
    job.source = {values_.data() + offset(values_), values_.dtype(), columns_,
                  min(kSumColumns, columns_ - tile * kSumColumns)};
    job.positions = positions_;
    job.target = target_data_ + offset(target_);
    job.target_dtype = target_.dtype();
    job.target_stride = columns_;
    job.replace = !rows_;
    return job;
  }

  index_t length(index_t segment) const { return starts_[segment + 1] - starts_[segment]; }
  index_t row(index_t segment) const { return rows_ ? rows_[segment] : segment; }

  // The first segment that starts at or after `position`.
  index_t segment_from(index_t position) const {
    return std::lower_bound(starts_, starts_ + segments_, position) - starts_;
  }

  // A task takes the segments that start within a range of sorted positions.
  void sum_short_segments() const {
    const index_t tile_bytes = min(columns_, kSumColumns) * size_of(values_.dtype());
    const index_t span = min(starts_[segments_], 2 * grain_for(max(tile_bytes, 64)));
    const index_t spans = ceil_div(starts_[segments_], span);
    const index_t tasks = values_.shape()[0] * spans * tiles_;
    parallel_for(tasks, grain_for(span * tile_bytes * 8), [&](index_t task, index_t end) {
      for (; task < end; ++task) {
        const SegmentSums job = job_for(task / tiles_ / spans, task % tiles_);
        const index_t first = task / tiles_ % spans * span;
        const index_t last_segment = segment_from(first + span);
        for (index_t segment = segment_from(first); segment < last_segment;
             segment += kSegmentBlock) {
          sum_block(job, segment, min(last_segment, segment + kSegmentBlock));
        }
      }
    });
  }

  void sum_block(SegmentSums job, index_t first, index_t last) const {
    // Most segments of a batch hold one id, and for those a compact result is a plain gather.
    const bool gather_singles = job.replace && tiles_ == 1;
    if (gather_singles) {
      index_t sources[kSegmentBlock];
      for (index_t g = first; g < last; ++g) sources[g - first] = positions_[starts_[g]];
      const index_t row_bytes = columns_ * size_of(values_.dtype());
      kernels().gather(job.target + first * row_bytes, job.source.data, sources, last - first,
                       row_bytes, worth_streaming(target_.bytes()));
    }
    Picked picked;
    for (index_t g = first; g < last; ++g) {
      picked.add_if((length(g) > gather_singles) & (length(g) <= kSegmentPiece), starts_[g],
                    starts_[g + 1], row(g));
    }
    job.starts = picked.starts;
    job.ends = picked.ends;
    job.rows = picked.rows;
    job.count = picked.count;
    kernels().segment_sum(job);
  }

  void sum_long_segments() const {
    // A long segment covers a multiple of kSegmentPiece, so looking at those finds them all.
    std::vector<index_t> segments, first_piece{0}, piece_starts, piece_ends;
    for (index_t position = 0; position < starts_[segments_]; position += kSegmentPiece) {
      const index_t segment = segment_from(position + 1) - 1;
      if (length(segment) <= kSegmentPiece || (!segments.empty() && segments.back() == segment))
        continue;
      for (index_t start = starts_[segment]; start < starts_[segment + 1]; start += kSegmentPiece) {
        piece_starts.push_back(start);
        piece_ends.push_back(min(start + kSegmentPiece, starts_[segment + 1]));
      }
      segments.push_back(segment);
      first_piece.push_back(std::ssize(piece_starts));
    }
    if (segments.empty()) return;

    const DType wide = wide_dtype(values_.dtype());
    const index_t stride = min(columns_, kSumColumns);
    const Array partials = scratch({std::ssize(piece_starts), stride}, wide);
    std::byte* partial = partials.writable();
    for (index_t step = 0; step < values_.shape()[0] * tiles_; ++step) {
      const SegmentSums whole = job_for(step / tiles_, step % tiles_);
      parallel_for(std::ssize(piece_starts), 1, [&](index_t piece, index_t) {
        kernels().segment_sum({whole.source, positions_, &piece_starts[piece], &piece_ends[piece],
                               &piece, 1, partial, wide, stride, /*replace=*/true});
      });
      parallel_for(std::ssize(segments), 64, [&](index_t first, index_t last) {
        for (index_t i = first; i < last; ++i) {
          finish_segment(whole, row(segments[i]), partial + first_piece[i] * stride * 8, stride,
                         first_piece[i + 1] - first_piece[i]);
        }
      });
    }
  }

  // Adds up one segment's wide partial sums, with the target's old row unless that is replaced.
  static void finish_segment(const SegmentSums& job, index_t row, const std::byte* partials,
                             index_t stride, index_t count) {
    const DType wide = wide_dtype(job.source.dtype);
    const index_t columns = job.source.columns;
    std::byte* target = job.target + row * job.target_stride * size_of(job.target_dtype);
    alignas(64) std::byte both[2][kSumColumns * 8], total[kSumColumns * 8];
    kernels().sum_rows(both[0], {partials, wide, stride, columns}, count);
    if (!job.replace) kernels().convert(wide, both[1], job.target_dtype, target, columns);
    kernels().sum_rows(total, {both[0], wide, kSumColumns, columns}, job.replace ? 1 : 2);
    kernels().convert(job.target_dtype, target, wide, total, columns);
  }

  const Array& target_;
  std::byte* const target_data_;
  const Array& values_;
  const index_t* const rows_;
  const index_t* const starts_;
  const index_t* const positions_;
  const index_t segments_;
  const index_t columns_;
  const index_t tiles_;
};

}  // namespace

void CpuDevice::segment_sum(const Array& out, const Segments& segments, const Array& values) {
  if (out.size() == 0) return;
  SegmentSummer(out.reshaped(Shape{1} + out.shape()), out.writable(), nullptr, segments,
                values.reshaped(Shape{1} + values.shape()))
      .run();
}

void CpuDevice::segment_add(const Array& table, const Segments& segments, const Array& values) {
  if (values.size() == 0 || segments.rows.size() == 0) return;
  SegmentSummer(table, writable_rows(table, segments.rows), segments.rows.data<index_t>(), segments,
                values)
      .run();
}

}  // namespace widend::cpu

// The fused update of embedding bags. Threads split the sorted rows, so no row needs an atomic and
// one big table is shared out as well as many small ones are.
#include "bags/common/backend.h"
#include "bags/cpu/kernels.h"
#include "device/cpu/cpu_device.h"

namespace widend::cpu {
namespace {

// Cuts each table's occurrences into spans of span_of(table), and calls visit(table, first, last)
// on each.
template <class SpanOf, class Visit>
void for_each_span(const UpdateJob& job, const SpanOf& span_of, const Visit& visit) {
  std::vector<index_t> first_task{0};
  for (const UpdatedTable& table : job.tables) {
    first_task.push_back(first_task.back() +
                         ceil_div(table.last_occurrence - table.first_occurrence, span_of(table)));
  }
  const bool tiny = job.tables.back().last_occurrence <= span_of(job.tables[0]) / 4;
  parallel_for(first_task.back(), tiny ? first_task.back() : 1, [&](index_t task, index_t end) {
    for (; task < end; ++task) {
      const index_t t = last_at_most(first_task.data(), std::ssize(job.tables), task);
      const UpdatedTable& table = job.tables[t];
      const index_t first = table.first_occurrence + (task - first_task[t]) * span_of(table);
      visit(table, first, min(table.last_occurrence, first + span_of(table)));
    }
  });
}

index_t occurrences_per_task(const UpdatedTable& table) {
  return 2 * grain_for(max(4 * table.width, 64));
}

Array sum_pieces(const UpdateJob& job) {
  const Array partials = scratch({job.partial_count()}, DType::float64);
  if (job.occurrences.starts[job.occurrences.segments] - job.occurrences.segments + 1 < kPieceTerms)
    return partials;
  double* sums = partials.writable<double>();
  const index_t* starts = job.occurrences.starts;
  const auto span = [](const UpdatedTable& table) {
    return 4 * occurrences_per_task(table) + kPieceTerms;
  };
  for_each_span(job, span, [&](const UpdatedTable& table, index_t first, index_t last) {
    // Takes the whole pieces that start in this span.
    const index_t end = last_at_most(starts, job.occurrences.segments, last - 1) + 1;
    for (index_t segment = last_at_most(starts, end, first); segment < end; ++segment) {
      const index_t next = min(end, segment + 64);
      if (starts[next] - starts[segment] < kPieceTerms) {
        segment = next - 1;
        continue;
      }
      const index_t skipped = round_up(max(first - starts[segment], 0), kPieceTerms);
      for (index_t start = starts[segment] + skipped;
           start < last && start + kPieceTerms <= starts[segment + 1]; start += kPieceTerms) {
        bag_kernels().sum_piece(sums + table.partial(start), job, table, start);
      }
    }
  });
  return partials;
}

// `workspaces` has a row of scratch memory for each thread.
void update_rows(const UpdateJob& job, const Array& workspaces, const Array& partials) {
  const index_t threads = workspaces.shape()[0], each = workspaces.shape()[1];
  double* workspace = workspaces.writable<double>();
  const index_t* starts = job.occurrences.starts;
  const auto segment_from = [&](index_t occurrence) {
    return std::lower_bound(starts, starts + job.occurrences.segments, occurrence) - starts;
  };
  for_each_span(job, occurrences_per_task,
                [&](const UpdatedTable& table, index_t first, index_t last) {
                  if (job.is_dry_run && !job.overflowing_segment && !table.sums.next) return;
                  const SegmentRun run{&job,
                                       &table,
                                       segment_from(first),
                                       segment_from(last),
                                       partials.data<double>(),
                                       workspace + thread_number() % threads * each};
                  if (run.first < run.last) bag_kernels().update(run);
                });
}

}  // namespace

std::function<void()> plan_update(Device&, const UpdateJob& job) {
  const bool has_dry_run = job.is_dry_run || job.overflowing_segment;
  const index_t each = round_up(checked_mul(job.widest(), has_dry_run ? 4 : 2) + 32, 16);
  const Array workspaces = scratch({thread_count(), each}, DType::float64),
              partials = sum_pieces(job);
  if (job.overflowing_segment) {
    UpdateJob check = job;
    check.is_dry_run = true;
    update_rows(check, workspaces, partials);
  }
  return [job, workspaces, partials] { update_rows(job, workspaces, partials); };
}

}  // namespace widend::cpu

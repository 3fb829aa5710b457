// The fused update of embedding bags. Threads split the sorted rows, so no row needs an atomic and
// one big table is shared out as well as many small ones are.
#include "cpu/cpu_device.h"

namespace widend::cpu {
namespace {

// Cuts each table's uses into spans of span_of(table), and calls visit(table, first, last) on each.
template <class Span, class Visit>
void for_each_span(const UpdateJob& job, const Span& span_of, const Visit& visit) {
  std::vector<index_t> first_task{0};
  for (const UpdatedTable& table : job.tables) {
    first_task.push_back(first_task.back() +
                         ceil_div(table.last_use - table.first_use, span_of(table)));
  }
  const bool tiny = job.tables.back().last_use <= span_of(job.tables[0]) / 4;
  parallel_for(first_task.back(), tiny ? first_task.back() : 1, [&](index_t task, index_t end) {
    for (; task < end; ++task) {
      const index_t t = last_at_most(first_task.data(), std::ssize(job.tables), task);
      const UpdatedTable& table = job.tables[t];
      const index_t first = table.first_use + (task - first_task[t]) * span_of(table);
      visit(table, first, lesser(table.last_use, first + span_of(table)));
    }
  });
}

index_t uses_per_task(const UpdatedTable& table) {
  return 2 * grain_for(greater(4 * table.width, 64));
}

Array sum_pieces(const UpdateJob& job) {
  const Array partials = scratch({job.partial_count()}, DType::float64);
  if (job.tables.back().last_use - job.uses.groups + 1 < kPieceTerms) return partials;
  double* sums = partials.writable<double>();
  const index_t* starts = job.uses.starts;
  const auto span = [](const UpdatedTable& table) {
    return 4 * uses_per_task(table) + kPieceTerms;
  };
  for_each_span(job, span, [&](const UpdatedTable& table, index_t first, index_t last) {
    // Takes the whole pieces that start in this span.
    const index_t end = last_at_most(starts, job.uses.groups, last - 1) + 1;
    for (index_t group = last_at_most(starts, end, first); group < end; ++group) {
      const index_t next = lesser(end, group + 64);
      if (starts[next] - starts[group] < kPieceTerms) {
        group = next - 1;
        continue;
      }
      const index_t skipped = round_up(greater(first - starts[group], 0), kPieceTerms);
      for (index_t start = starts[group] + skipped;
           start < last && start + kPieceTerms <= starts[group + 1]; start += kPieceTerms) {
        kernels().sum_piece(sums + table.partial(start), job, table, start);
      }
    }
  });
  return partials;
}

}  // namespace

std::function<void()> CpuDevice::plan_update(const UpdateJob& job) {
  const index_t threads = thread_count();
  const index_t each = round_up(checked_mul(job.widest(), job.is_rehearsal ? 4 : 2) + 32, 16);
  const Array rooms = scratch({threads, each}, DType::float64);
  return [job, threads, each, rooms, partials = sum_pieces(job)] {
    double* room = rooms.writable<double>();
    const index_t* starts = job.uses.starts;
    const auto group_from = [&](index_t use) {
      return std::lower_bound(starts, starts + job.uses.groups, use) - starts;
    };
    for_each_span(job, uses_per_task, [&](const UpdatedTable& table, index_t first, index_t last) {
      const GroupRun run{&job,
                         &table,
                         group_from(first),
                         group_from(last),
                         partials.data<double>(),
                         room + thread_number() % threads * each};
      if (run.first < run.last && (table.sums.next || !job.is_rehearsal)) kernels().update(run);
    });
  };
}

}  // namespace widend::cpu

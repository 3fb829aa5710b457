#include "bags/common/split_rows.h"

#include <numeric>

#include "bags/common/backend.h"
#include "bags/common/optimizer_traits.h"
#include "device/transfer.h"
#include "widend/communicator.h"

namespace widend::bags {

Array share_row_sums(const Model& model, Communicator& communicator, UpdateJob& job,
                     const std::vector<index_t>& numbers, const Segments& segments) {
  const index_t each = sums_per_row(model.config);
  if (each == 0) return {};

  // All who hold columns of a table got the same ids, so they have the same segments in one order.
  // The holder of the first column tells their number, which those who hold none need too.
  const Array starts = numbers.empty() ? Array() : copy_to(segments.starts, Context{});
  const auto segment_at = [&](index_t occurrence) {
    return last_at_most(starts.data<index_t>(), starts.size(), occurrence);
  };
  std::vector<index_t> firsts(model.tables.size() + 1);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    UpdatedTable& table = job.tables[i];
    table.first_segment = segment_at(table.first_occurrence);
    if (table.width < table.whole_width && table.initial.origin.first_column == 0) {
      firsts[numbers[i] + 1] = segment_at(table.last_occurrence) - table.first_segment;
    }
  }
  communicator.all_reduce("counting split rows",
                          Array::borrow(firsts.data(), {std::ssize(firsts)}, DType::int64));
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  const index_t rows = firsts.back();
  if (rows == 0) return {};

  const Array sums = Array::uninitialized({each, rows}, DType::float64, model.config.context);
  model.device().zero(sums);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    UpdatedTable& table = job.tables[i];
    if (table.width < table.whole_width)
      table.sums = {sums.writable<double>() + firsts[numbers[i]], rows, 0};
  }
  job.is_dry_run = true;
  for (index_t k = 0; k < each; ++k) {
    if (!numbers.empty()) plan_update(model.device(), job)();
    communicator.all_reduce("summing along split rows", sums.rows(k, k + 1));
    for (UpdatedTable& table : job.tables) ++table.sums.known;
  }
  job.is_dry_run = false;
  return sums;
}

}  // namespace widend::bags

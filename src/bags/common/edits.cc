// Changes that are no training: upserts, removals and deltas.
#include <cmath>

#include "bags/common/batch.h"
#include "bags/common/step_bounds.h"
#include "device/transfer.h"
#include "memory/memory_budget.h"
#include "ops/common/ops.h"

namespace widend::bags {
namespace {

Array on(Context context, const Array& array) {
  return !array || array.context() == context ? array : copy_to(array, context);
}

// A copy, since the caller's could change between the plan and the edit.
Array id_list(const Array& ids, std::string_view name, Context context) {
  return ids ? copy_of(checked_integers(on(context, ids), name, context).flat(), DType::int64)
             : ids;
}

void check_finite(const Array& rows, const Array& ids, index_t table) {
  const index_t width = rows.shape()[1], step = ceil_div(kMiB, width);
  const auto is_finite = [&](index_t first, index_t last) {
    const Array some = astype(rows.rows(first, last), working_dtype(rows.dtype()));
    return std::isfinite(largest_magnitude(some)());
  };
  for (index_t first = 0; first < ids.size(); first += step) {
    index_t last = min(ids.size(), first + step);
    if (is_finite(first, last)) continue;
    while (last - first > 1) {
      const index_t middle = first + (last - first) / 2;
      (is_finite(first, middle) ? first : last) = middle;
    }
    fail(ErrorKind::value, "the row for id ", element(ids, first), " of table ", table,
         " has a value that is not finite as ", rows.dtype());
  }
}

}  // namespace

void check_fits(const Spec& wanted, const Array& given, index_t table) {
  if (given && given.is_dense() && given.shape() == wanted.shape && given.dtype() == wanted.dtype)
    return;
  fail(ErrorKind::value, "table ", table, " needs ", wanted.dtype, " of shape ", wanted.shape,
       ", not ", given ? cat(given.dtype(), " of shape ", given.shape()) : "nothing");
}

TableEdit checked_edit(const Model& model, index_t number, TableEdit edit, bool is_saved) {
  const Table& table = model.table(number);
  const Context context = model.config.context;
  const bool grows = model.config.tables[number].rows == kGrowing;
  TableState& given = edit.written;
  if (!grows && (edit.removed || given.waiting || given.totals))
    fail(ErrorKind::value, "table ", number,
         " is not a growing table; upsert zeros to clear a row");
  edit.drops_other_rows &= !grows;
  edit.removed = id_list(edit.removed, "keys", context);
  given.ids = id_list(given.ids, "ids", context);
  for (Array* own : {&given.weights, &given.momentum, &given.squares, &given.usage, &given.waiting,
                     &given.totals}) {
    *own = on(context, *own);
  }
  if (given.waiting)
    check_fits({{given.waiting.size() / 2, 2}, DType::int64}, given.waiting, number);
  if (given.totals) {
    check_fits({{5}, DType::int64}, given.totals, number);
    for (index_t which = 0; which < 3; ++which) {
      if (const auto total = element(given.totals, which).as<index_t>(); total < 0 || total >> 62)
        fail(ErrorKind::value, "table ", number, " cannot have counted ", total, " keys");
    }
    const auto kind = element(given.totals, 4).as<index_t>();
    if (kind != 0 && table.has(TablePart::usage) && kind != table.usage_kind())
      fail(ErrorKind::value, "table ", number, " was saved with another `evict`");
  }
  if (!given.ids) return edit;

  check_ids(model.config, number, given.ids);
  const index_t count = given.ids.size();
  if (model.format().is_plain() || !given.weights || given.weights.dtype() != DType::uint8) {
    check_fits({{count, table.width}, model.config.dtype}, given.weights, number);
    if (!is_saved) check_finite(given.weights, given.ids, number);
    if (!model.format().is_plain())
      given.weights = quantized_rows(given.weights, model.format(), given.ids, 0, number);
  }
  if (!table.keyed && given.weights.overlaps(table.part(TablePart::weights)))
    given.weights = copy_of(given.weights);
  for (TablePart part : kParts) {
    if (given.part(part)) check_fits(table.spec_of(part, count), given.part(part), number);
  }
  return edit;
}

bool Model::has_changes() const {
  return steps != saved_steps ||
         std::ranges::any_of(tables, [](const auto& own) { return own->has_changes(); });
}

std::vector<index_t> Model::versions() const {
  std::vector<index_t> all{steps};
  for (const auto& own : tables) all.push_back(own->version());
  return all;
}

void Model::mark_saved(const std::string& name) {
  promised_versions.clear();
  position = name;
  saved_steps = steps;
  for (const auto& own : tables) own->mark_saved();
}

std::function<void()> Model::plan_edits(std::vector<TableEdit> edits, const DeltaLink* link) {
  struct Plan {
    std::shared_ptr<Model> model;
    std::vector<std::function<void()>> changes;  // Freed after the lock.
    std::unique_lock<FairMutex> guard;
    std::optional<DeltaLink> link;
  };
  const PauseRecording pause;
  if (is_mapped && !link) fail(ErrorKind::value, "mapped bags are read-only, but for deltas");
  for (index_t t = 0; t < std::ssize(edits); ++t) edits[t] = checked_edit(*this, t, edits[t], link);
  const auto plan = std::make_shared<Plan>(Plan{shared_from_this(), {}, std::unique_lock(mutex)});
  if (link) {
    plan->link = *link;
    if (position == link->position && position != link->follows)
      fail(ErrorKind::value, "these bags have it already");
    if (position != link->follows) {
      fail(ErrorKind::value, "it follows the state ", link->follows, ", but these bags ",
           position.empty() ? "are in no saved state; load its checkpoint first"
                            : cat("are in the state ", position, ". It is from other bags, or one ",
                                  "was skipped or repeated; apply each once, in order"));
    }
    if (!link->follows.empty() && has_changes()) {
      fail(ErrorKind::value, "these bags have been trained or written to since the state that it ",
           "follows; load that again");
    }
  }
  {
    const CriticalSection section;  // Making room may move rows.
    for (index_t t = 0; t < std::ssize(edits); ++t) {
      const TableEdit& edit = edits[t];
      if (edit.written.ids || edit.removed || edit.written.waiting || edit.written.totals)
        plan->changes.push_back(table(t).plan_edit(edit, link ? link->steps : steps, link));
    }
  }
  return [plan] {
    const CriticalSection section;
    const IgnoreMemoryLimit unlimited;
    for (const auto& change : plan->changes) change();
    if (!plan->link) return;
    plan->model->steps = plan->link->steps;
    if (!plan->link->position.empty()) plan->model->mark_saved(plan->link->position);
  };
}

}  // namespace widend::bags

#include "ops/sparse/stored_rows.h"

#include "device/elements.h"
#include "device/transfer.h"
#include "ops/common/launch.h"
#include "ops/common/ops.h"

namespace widend {
namespace {

// Looks for each id in one run, unless an earlier run had it.
struct SearchRun {
  Reader ids;
  IdRule rule;
  const index_t *rows, *offsets;
  index_t count, first, missing;
  index_t* slots;

  WIDEND_INLINE void operator()(index_t i) const {
    if (first > 0 && slots[i] != missing) return;
    const index_t id = ids.id(i);
    const index_t row = rule.unless_padding(rule.wrap ? rule.wrapped(id) : rule.clipped(id));
    const index_t at = find_slot(rows, count, row);
    slots[i] = at == kNoRow ? missing : first + (offsets ? offsets[at] : at);
  }
};

}  // namespace

Array find_slots(const RowTable& table, const Lookup& lookup) {
  const Array slots = Array::uninitialized({lookup.ids.size()}, DType::int64, lookup.ids.context());
  for (const RowTable::Run& run : table.runs) {
    for_each_scalar(device_of(slots), slots.size(),
                    SearchRun{Reader(lookup.ids), lookup.rule, run.rows.data<index_t>(),
                              run.offsets ? run.offsets.data<index_t>() : nullptr, run.rows.size(),
                              run.first, table.count, slots.writable<index_t>()});
  }
  return slots;
}

Array find_or_add_slots(RowTable& table, const Array& rows, index_t extent) {
  if (table.count == extent && table.is_sorted()) return rows;
  const Lookup lookup{rows, {.extent = extent}};
  const Array slots = find_slots(table, lookup);
  if (!device_of(slots).find_outside(slots, 0, table.count - 1)) return slots;
  const Array missing =
      call("_nonzero", {call("broadcast_equal", {slots, number_like(slots, table.count)})});
  table.append(rows_of(rows, {missing, {.extent = rows.size()}}), extent);
  return find_slots(table, lookup);
}

void gather_rows(const Array& out, const Array& array, const Lookup& lookup) {
  Device& device = device_of(out);
  if (array.is_dense()) return device.gather(out, as_table(array), lookup);
  const RowTable table = sparse_storage(array).rows();
  const Lookup by_slot =
      table.is_sorted()
          ? Lookup{lookup.ids, lookup.rule, table.rows}
          : Lookup{find_slots(table, lookup), {.extent = table.count + 1, .padding = table.count}};
  device.gather(out, as_table(table.values), by_slot);
}

Array gather_rows(const Array& array, const Lookup& lookup) {
  const Array out = empty_like(array, Shape{lookup.ids.size()} + array.shape().slice(1));
  gather_rows(out, array, lookup);
  return out;
}

}  // namespace widend

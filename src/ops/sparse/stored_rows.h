// Finding a row_sparse array's rows, in time for the rows that are asked for.
#pragma once

#include "device/lookup.h"
#include "device/sparse_storage.h"

namespace widend {

// The slot of the row that each id names, as int64, or `table.count` if that is not stored.
Array find_slots(const RowTable& table, const Lookup& lookup);

// The slots of strictly ascending int64 rows. The table first gains zeros for those that it lacks.
Array find_or_add_slots(RowTable& table, const Array& rows, index_t extent);

// Fills `out` with the rows that the ids name, of a dense or row_sparse array.
void gather_rows(const Array& out, const Array& array, const Lookup& lookup);

// The same as a new array, of shape (number of ids, ...).
Array gather_rows(const Array& array, const Lookup& lookup);

}  // namespace widend

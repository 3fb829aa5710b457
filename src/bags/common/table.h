// What bags need of a table: a fixed one, a hashed one that grows, or one in a mapped checkpoint.
#pragma once

#include <array>
#include <functional>

#include "bags/common/jobs.h"

namespace widend::bags {

inline constexpr TablePart kTrainedParts[] = {TablePart::weights, TablePart::momentum,
                                              TablePart::squares};
inline constexpr TablePart kParts[] = {TablePart::weights, TablePart::momentum, TablePart::squares,
                                       TablePart::usage};

// Bags that read one table, such as a feature's. Their ids are at positions [first, last).
struct Run {
  index_t table, first, last, first_bag, bags;
};

// The keys that an update brings to a hashed table which lacks them.
struct NewKeys {
  Array keys;  // In the order of their rows. Those that are not admitted come last, and get none.
  index_t admitted = 0;
  std::vector<index_t> earlier, now;  // Each one's occurrences, if the table counts them.
};

// What an update has done to one table.
struct TrainedRows {
  const Segments& segments;  // Of all tables. Ours are the rows from `first_row` on in the stack.
  const Array& keys;         // As in Occurrences.
  index_t first_row;
  const NewKeys& arrivals;
  index_t step;
  bool is_used;
};

class Table {
 public:
  virtual ~Table() = default;

  // Takes the seed from `config`.
  void reseed(const BagsConfig& config, index_t number);

  bool has(TablePart part) const { return row_bytes(part) > 0; }
  index_t row_bytes(TablePart part) const;
  index_t usage_kind() const {
    return has(TablePart::usage) ? 1 + static_cast<index_t>(settings.eviction) : 0;
  }
  Spec spec_of(TablePart part, index_t rows) const;

  // The number of rows that it stores.
  virtual index_t rows() const = 0;

  // Those as a matrix, or no array if there is no such part. A hashed table's lasts until it grows.
  virtual Array part(TablePart part) const = 0;

  // Rises whenever the weights are written.
  virtual index_t version() const = 0;
  virtual void count_write() {}

  virtual TableStats stats() const;

  // ---- Lookups ----

  // Readies a run's ids, and for a keyed table sets their slots.
  virtual Feature prepare(const Array& ids, const Array& slots, const Run& run) const = 0;

  // Sets each key's row in a keyed table, or kNoRow. It runs on the calling thread.
  virtual void find(index_t* /*rows*/, const index_t* /*keys*/, index_t /*count*/) const {}

  // The same for a range of the ids, on all threads.
  void find_slots(const Array& slots, const Array& ids, index_t first, index_t last) const;

  // ---- Changes. The model's lock is held from each plan to its change, which cannot fail. ----

  // Makes room for an update of up to `count` rows.
  virtual void plan_update(index_t /*count*/, index_t /*step*/) {}

  // Every table is told of every update, once the rows have changed.
  virtual void finish_update(const TrainedRows&) {}

  // The edit's ids are flat int64, and its rows have the table's format and device.
  virtual std::function<void()> plan_edit(const TableEdit& edit, index_t steps, bool is_delta) = 0;

  // ---- Saving: see Bags::Contents ----

  virtual Array ids() const = 0;
  virtual Array read(TablePart part, const Array& ids) const = 0;
  virtual Array waiting() const { return {}; }
  virtual Array totals() const { return {}; }

  virtual bool has_changes() const { return false; }
  virtual TableEdit changes() const { return {}; }
  virtual void mark_saved() {}

  const TableSettings settings;
  const bool keyed;  // Whether an id's row must be looked up.
  const index_t width;
  const index_t whole_width;  // Of the table that this is a slice of.
  std::uint64_t stream;
  InitialRows initial;

 protected:
  Table(const BagsConfig& config, index_t number, bool keyed);

  Feature feature_of(const std::byte* weights, index_t rows, const Run& run) const {
    return {weights, rows, width, 0, run.first, run.last, run.first_bag, run.bags, keyed, initial};
  }

 private:
  struct Layout {
    index_t columns = 0;
    DType dtype = DType::uint8;
  };

  std::array<Layout, std::size(kParts)> layouts_;
};

inline int number_of(TablePart part) { return static_cast<int>(part); }

// The first of some ascending rows, on the CPU, that is at least `row`.
inline index_t first_segment_from(const Segments& segments, index_t row) {
  const index_t* rows = segments.rows.data<index_t>();
  return std::lower_bound(rows, rows + segments.rows.size(), row) - rows;
}

}  // namespace widend::bags

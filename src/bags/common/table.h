// One table's weights and optimizer state, fixed or growing.
#pragma once

#include <array>

#include "bags/common/jobs.h"
#include "bags/cpu/key_index.h"

namespace widend::bags {

inline constexpr TablePart kParts[] = {TablePart::weights, TablePart::momentum, TablePart::squares};

class Table {
 public:
  // Table `number` of `config`, with its initial values unless it is `blank`.
  Table(const BagsConfig& config, index_t number, bool blank);

  // Takes the seed from `config`.
  void reseed(const BagsConfig& config, index_t number);

  void share_weights(const Array& weights) { arrays_[0] = weights; }

  index_t rows() const { return growing ? keys_.size() : arrays_[0].shape()[0]; }
  index_t row_bytes(TablePart part) const;

  // A matrix, or no array if there is no such part. A growing table's is valid until it grows.
  Array part(TablePart part) const;
  std::byte* data(TablePart part) const;

  // Rises whenever the weights are written.
  index_t version() const { return growing ? version_ : arrays_[0].version(); }
  void count_write();

  // See Bags::Contents.
  Array written_rows() const;

  // ---- Growing tables ----

  const cpu::KeyIndex& keys() const { return keys_; }

  // Makes room for `count` more keys, or throws. It may move the rows.
  void reserve(index_t count);

  // Returns false at a key that the table has already. New rows have zeros in every part.
  bool add_keys(const Array& keys);

  void swap_rows(Table& other);

  const bool growing;
  const bool lazy;
  const index_t width;
  const index_t whole_width;  // Of the table that this is a slice of.
  std::uint64_t stream;
  InitialRows initial;

 private:
  struct Layout {
    index_t columns = 0;
    DType dtype = DType::uint8;
  };

  std::array<Layout, 3> layouts_;
  std::array<Array, 3> arrays_;
  std::array<GrowableBlock, 3> blocks_;
  cpu::KeyIndex keys_;
  index_t version_ = 0;
};

}  // namespace widend::bags

// Work that several processes do together. The host program lends the transport.
#pragma once

#include <string>
#include <vector>

#include "widend/array.h"

namespace widend {

// Process i's parcel is elements [starts[i], starts[i + 1]) of a flat array on any device.
struct Parcels {
  Array values;
  std::vector<index_t> starts;
};

// All processes make the same calls in the same order, naming the same `step`. A call throws on all
// of them if they do not, or if one has reported a failure in its place.
class Peers {
 public:
  Peers(index_t rank, index_t count) : rank(rank), count(count) {}
  virtual ~Peers() = default;

  // How many meetings there have been. It is the same for all, so it can name what they just made.
  virtual index_t meetings() = 0;

  // Returns the greatest `value`.
  virtual index_t meet(const std::string& step, index_t value = 0) = 0;

  virtual void exchange(const std::string& step, const Parcels& sent, const Parcels& received) = 0;

  // Replaces an array by the sum of all processes' arrays, with the same bits in each.
  virtual void add_up(const std::string& step, const Array& values) = 0;

  // The first tells the others of the exception being handled, unless they know, and does not wait.
  // The second waits until they have heard.
  virtual void report() noexcept = 0;
  virtual void settle() noexcept = 0;

  const index_t rank, count;
};

// Elements at offset + sum(index[axis] * strides[axis]) of a dense array.
struct ArrayBox {
  Array array;
  index_t offset = 0;
  Shape strides;
};

// Copies between boxes of separate arrays with one dtype and device. It is not recorded.
void copy_box(const Shape& shape, const ArrayBox& to, const ArrayBox& from);

// Throws if a write to these ascending int64 rows of a dense array would be refused.
void prepare_rows(const Array& array, const Array& rows);

}  // namespace widend

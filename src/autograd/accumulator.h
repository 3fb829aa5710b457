// Adding up the gradients that reach one array, without making partial ones whole.
#pragma once

#include <utility>

#include "autograd/tape.h"

namespace widend {

class GradientAccumulator {
 public:
  void add(Gradient gradient);

  bool empty() const { return !whole_ && parts_.empty(); }

  std::vector<Gradient> take_parts() { return std::exchange(parts_, {}); }

  // This may be an array that was added, so it is only to be read.
  Array dense(const Spec& spec, Context context) const;

  // The same as an array that the caller may keep. It is copied only if something else has it.
  Array separate(const Spec& spec, Context context) const;

  // Does what can be refused of `write_dense`, and returns bounds on the memory that is then left
  // to take. With `exactly`, it finds the rows that parts write and takes their pages now.
  struct Need {
    index_t pages = 0, scratch = 0;
  };
  Need prepare_dense(const Array& buffer, GradReq req, bool exactly) const;

  // Parts go straight into the buffer, so no second array of the table's size is needed.
  void write_dense(const Array& buffer, GradReq req) const;

  // A new array with the storage type of a sparse buffer.
  Array sparse(const Array& buffer) const;

 private:
  void add_parts(const Array& total, bool is_zero) const;

  Array whole_;  // In float32, if it is the sum of more than two 16-bit terms.
  index_t terms_ = 0;
  std::vector<Gradient> parts_;
};

struct DenseWrite {
  const GradientAccumulator* total;
  Array buffer;
  GradReq req;
};

// Throws unless all of these can be made, one after the other. It changes no buffer's values.
void make_room_for(std::span<const DenseWrite> writes);

}  // namespace widend

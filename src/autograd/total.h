// Adding up the gradients that reach one array, without making partial ones whole.
#pragma once

#include <utility>

#include "core/tape.h"

namespace widend {

class Total {
 public:
  void add(Gradient gradient);

  bool empty() const { return !whole_ && parts_.empty(); }

  std::vector<Gradient> take_parts() { return std::exchange(parts_, {}); }

  // This may be an array that was added, so it is only to be read.
  Array dense(const Spec& spec, Context context) const;

  // The same as an array that the caller may keep. It is copied only if something else has it.
  Array separate(const Spec& spec, Context context) const;

  // Parts go straight into the buffer, so no second array of the table's size is needed.
  void write_dense(const Array& buffer, GradReq req) const;

  // What a sparse buffer is to hold, as a new array.
  Array sparse(const Array& buffer, GradReq req) const;

 private:
  void add_parts(const Array& total, bool is_zero) const;

  Array whole_;
  std::vector<Gradient> parts_;
};

}  // namespace widend

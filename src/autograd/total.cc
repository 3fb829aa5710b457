#include "autograd/total.h"

#include "core/schema.h"
#include "core/transfer.h"
#include "ops/ops.h"
#include "ops/partial_gradient.h"
#include "ops/row_sums.h"

namespace widend {

void Total::add(Gradient gradient) {
  Array whole = gradient.whole;
  if (whole && whole.stype() == SType::row_sparse && !is_recording()) {
    return add(stored_rows_gradient(whole));
  }
  if (whole && !whole.is_dense()) whole = call("_to_dense", {whole});
  if (whole) whole_ = whole_ ? whole_ + whole : whole;
  if (gradient.add_to) parts_.push_back(std::move(gradient));
}

void Total::add_parts(const Array& total, bool is_zero) const {
  for (const Gradient& part : parts_) {
    (is_zero && part.put_among ? part.put_among : part.add_to)(total);
    is_zero = false;
  }
}

Array Total::dense(const Spec& spec, Context context) const {
  if (whole_ && parts_.empty()) return whole_;
  const Array total = whole_ ? copy_of(whole_) : zeroed(spec.shape, spec.dtype, context);
  add_parts(total, !whole_);
  return total;
}

Array Total::separate(const Spec& spec, Context context) const {
  const bool is_shared = whole_ && parts_.empty() && !whole_.is_sole_owner();
  return is_shared ? copy_of(whole_) : dense(spec, context).detached();
}

void Total::write_dense(const Array& buffer, GradReq req) const {
  if (req == GradReq::add) {
    if (whole_) call("broadcast_add", {buffer, whole_}, buffer);
  } else {
    whole_ ? assign(buffer, whole_) : device_of(buffer).zero(buffer);
  }
  add_parts(buffer, req != GradReq::add && !whole_);
}

Array Total::sparse(const Array& buffer, GradReq req) const {
  const Context context = buffer.context();
  if (buffer.stype() == SType::csr) {
    const Array total = call("_to_csr", {dense(buffer.spec(), context)});
    return req == GradReq::add ? buffer + total : total;
  }
  ArrayList terms;
  if (req == GradReq::add) terms.push_back(buffer);
  const auto by_rows = [](const Gradient& part) { return bool(part.as_row_sparse); };
  if (whole_ || !std::ranges::all_of(parts_, by_rows)) {
    const SparseParts every_row{
        copy_of(dense(buffer.spec(), context)), iota(buffer.shape()[0], context), {}};
    terms.push_back(Array::sparse(SType::row_sparse, buffer.shape(), every_row));
  } else {
    for (const Gradient& part : parts_) terms.push_back(part.as_row_sparse());
  }
  return terms.empty() ? Array::zeros(buffer.spec(), context) : add_row_sparse(terms);
}

}  // namespace widend

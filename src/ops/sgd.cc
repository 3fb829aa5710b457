// Stochastic gradient descent.
#include "core/transfer.h"
#include "ops/elementwise.h"
#include "ops/row_sums.h"

namespace widend {
namespace {

struct SgdRule {
  double lr, wd, rescale, limit;

  template <class T>
  WIDEND_INLINE T operator()(T w, T grad) const {
    const T scaled = static_cast<T>(rescale) * grad, high = static_cast<T>(limit);
    const T raised = scaled < -high ? -high : scaled;
    const T g = raised > high ? high : raised;
    return static_cast<T>(1 - lr * wd) * w - static_cast<T>(lr) * g;
  }
};

struct SgdUpdate {
  double lr = 0;
  double wd = 0;
  double rescale_grad = 1;
  double clip_gradient = -1;
  bool lazy_update = true;

  static void declare(Schema<SgdUpdate>& op) {
    op.name("sgd_update", "sparse.sgd_update").elementwise();
    op.doc(
        "weight - lr * (clip(rescale_grad * grad) + wd * weight). Pass out=weight to update in "
        "place.\n\nA row_sparse weight gains the rows of the gradient that it did not store.");
    op.input("weight", "The weights, dense or row_sparse, of a float dtype.").sparse();
    op.input("grad", "Their gradient, dense or row_sparse.").sparse();
    op.param("lr", &SgdUpdate::lr, "The learning rate.").required();
    op.param("wd", &SgdUpdate::wd, "The weight decay.");
    op.param("rescale_grad", &SgdUpdate::rescale_grad, "A factor for the gradient.");
    op.param("clip_gradient", &SgdUpdate::clip_gradient,
             "The largest size of a scaled gradient element; negative for no limit.");
    op.param("lazy_update", &SgdUpdate::lazy_update,
             "With a row_sparse gradient, decay only the rows that it stores.");
  }

  Spec infer(const Array& weight, const Array& grad) const {
    require_same_dtype(weight, "weight", grad, "grad");
    require_dtype(Types::floats, weight.dtype(), "weight");
    if (weight.shape() != grad.shape()) {
      fail(ErrorKind::value, "`weight` has shape ", weight.shape(), " but `grad` has shape ",
           grad.shape());
    }
    if (weight.stype() == SType::csr || grad.stype() == SType::csr) {
      fail(ErrorKind::type, "`weight` and `grad` must be dense or row_sparse, not csr");
    }
    return weight.spec();
  }

  void forward(Device&, const Array& out, const Array& weight, const Array& grad) const {
    weight.is_dense() ? update_dense(out, weight, grad) : update_stored(out, weight, grad);
  }

  void update_dense(const Array& out, const Array& weight, const Array& grad) const {
    const SgdRule rule{lr, wd, rescale_grad, clip_gradient < 0 ? INFINITY : clip_gradient};
    if (grad.is_dense() || (!lazy_update && wd != 0)) {
      return map<Types::floats>(rule, out, weight, to_dense(grad));
    }
    const SparseParts rows = grad.parts();
    assign(out, weight);
    map_rows<Types::floats>(rule, as_matrix(out), rows.indices, as_matrix(rows.values));
  }

  // The stored rows are a dense table of their own, in which each row's slot is its id.
  void update_stored(const Array& out, const Array& weight, const Array& grad) const {
    const IdRule rule{.extent = weight.shape()[0]};
    const SparseParts step = to_row_sparse(grad).parts();
    SparseParts table = weight.parts();
    const auto slots_in = [&](const Array& stored) {
      return device_of(out).group({step.indices, rule, stored}, 0, stored.size()).rows;
    };
    Array slots = slots_in(table.indices);
    if (slots.size() < step.indices.size()) {
      const Array rows = merge_rows({table.indices, step.indices}, rule.extent);
      table = {rows_of(table.values, {rows, rule, table.indices}), rows, {}};
      slots = slots_in(rows);
    } else if (!out.same_elements(weight)) {
      table.values = copy_of(table.values);
    }
    update_dense(table.values, table.values,
                 Array::sparse(SType::row_sparse, table.values.shape(), {step.values, slots, {}}));
    out.set_parts(table);
  }
};

}  // namespace

WIDEND_REGISTER(SgdUpdate);

}  // namespace widend

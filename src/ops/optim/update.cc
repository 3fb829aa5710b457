#include "ops/optim/update.h"

#include "ops/common/ops.h"
#include "ops/common/row_sums.h"
#include "ops/sparse/csr.h"
#include "ops/sparse/stored_rows.h"

namespace widend {
namespace {

// The states, and then the master weights if there are any.
ArrayList changed_by(const UpdateCall& call) {
  ArrayList arrays(call.states.begin(), call.states.end());
  if (call.master) arrays.push_back(call.master);
  return arrays;
}

Spec result_spec(const UpdateCall& call) {
  return {call.weight.shape(),
          call.gives_step && call.master ? DType::float32 : call.weight.dtype()};
}

void check_no_overlap(const UpdateCall& call) {
  ArrayList arrays = changed_by(call);
  if (arrays.empty()) return;
  arrays.insert(arrays.begin(), {call.weight, call.grad});
  const auto name = [&](index_t i) -> std::string_view {
    return i < 2 + std::ssize(call.states) ? std::string_view(call.names[i].name) : "weight32";
  };
  for (index_t i = 2; i < std::ssize(arrays); ++i) {
    const Array& array = arrays[i];
    for (index_t other = 0; other <= i; ++other) {
      const Array& rival = other < i ? arrays[other] : call.out;
      if (!rival || !array.overlaps(rival)) continue;
      fail(ErrorKind::value, "`", name(i), "` changes in place, so it must not share memory with `",
           other < i ? name(other) : "out", "`");
    }
  }
}

OptimizerJob::Operand whole(const Array& array, bool written) {
  return {written ? array.writable() : const_cast<std::byte*>(array.data()), array.dtype()};
}

}  // namespace

void require_dtype_for(const Spec& weight, const Spec& array, std::string_view name) {
  const DType a = weight.dtype, b = array.dtype;
  if (a == working_dtype(b) || b == working_dtype(a)) return;
  require_same_dtype(weight, "weight", array, name);
}

void require_dense_or_row_sparse(const Spec& array, std::string_view name) {
  if (array.stype == SType::csr)
    fail(ErrorKind::type, "`", name, "` must be dense or row_sparse, not csr");
}

Spec infer_update(Specs in, std::span<const InputInfo> names, index_t states, bool has_master) {
  const Spec& weight = in[0];
  require_dtype(Types::floats, weight.dtype, "weight");
  for (index_t i = 0; i < 2 + states + has_master; ++i) {
    const bool is_master = i == 2 + states;
    const Spec& array = is_master ? in.back() : in[i];
    const std::string_view name = is_master ? "weight32" : std::string_view(names[i].name);
    require_same_shape(weight, "weight", array, name);
    require_dense_or_row_sparse(array, name);
    if (!has_master || (i < 2 && array.dtype != DType::float32)) {
      require_dtype_for(weight, array, name);
    } else if (array.dtype != DType::float32) {
      fail(ErrorKind::type, "`", name, "` must be float32, not ", array.dtype);
    }
  }
  return weight;
}

Spec infer_step(Specs in, std::span<const InputInfo> names, index_t states, bool has_master,
                bool lazy) {
  const Spec weight = infer_update(in, names, states, has_master);
  bool dense = weight.is_dense() && (!lazy || in[1].is_dense());
  for (const Spec& changed : in.subspan(2)) dense &= changed.is_dense();
  return {weight.shape, has_master ? DType::float32 : weight.dtype,
          dense ? SType::dense : SType::row_sparse};
}

Update::Update(const UpdateCall& given) : out_(given.out) {
  check_no_overlap(given);
  UpdateCall call = given;
  const ArrayList changed = changed_by(call);
  const bool dense = call.weight.is_dense() && std::ranges::all_of(changed, &Array::is_dense);
  in_place_ = out_ || !changed.empty();
  if (!dense && in_place_) writing_ = std::make_unique<SparseWriteLock>();
  if (!call.weight.is_dense()) call.grad = to_row_sparse(call.grad);
  call.lazy &= !call.grad.is_dense();
  job_.states = std::ssize(call.states);
  job_.working = call.master ? DType::float32 : working_dtype(call.weight.dtype());
  dense && !call.lazy ? plan_dense(call) : plan_rows(call);
  if (call.out && call.out.is_dense() && !call.out.same_elements(result_)) call.out.writable();
}

void Update::plan_dense(const UpdateCall& call) {
  const Array& grad = held_.emplace_back(call.reads_weight ? call.weight : to_dense(call.grad));
  const Array& out = call.out;
  const auto is_safe = [&](const Array& input) {
    return !input.overlaps(out) || input.same_elements(out);
  };
  const Spec spec = result_spec(call);
  result_ = out && out.is_dense() && is_safe(call.weight) && is_safe(grad)
                ? out
                : Array::uninitialized(spec.shape, spec.dtype, grad.context());
  job_.count = 1;
  job_.columns = grad.size();
  job_.inputs[0] = whole(call.master ? call.master : call.weight, false);
  job_.inputs[1] = whole(grad, false);
  for (index_t k = 0; k < job_.states; ++k) job_.inputs[2 + k] = whole(call.states[k], true);
  job_.results[0] = whole(result_, true);
  if (call.master && !call.gives_step) job_.results[1] = whole(call.master, true);
}

void Update::plan_rows(const UpdateCall& call) {
  const Shape& shape = call.weight.shape();
  const IdRule rule{.extent = shape[0]};
  const SparseParts given = call.grad.is_dense() ? SparseParts{call.grad} : call.grad.parts();
  Array grad = given.values;
  if (call.lazy) {
    rows_ = given.indices;
  } else {
    // A row that nothing stores is zeros throughout, and stays so.
    ArrayList arrays = changed_by(call), lists;
    arrays.insert(arrays.end(), {call.weight, call.grad});
    for (const Array& array : arrays) {
      if (!array.is_dense()) lists.push_back(array.parts().indices);
    }
    rows_ =
        lists.size() < arrays.size() ? iota(shape[0], grad.context()) : merge_rows(lists, shape[0]);
    if (!call.grad.is_dense() && !call.reads_weight) grad = gather_rows(call.grad, {rows_, rule});
  }
  const bool in_place = call.out && call.out.same_elements(call.weight);
  if (grad.overlaps(call.weight) || call.grad.overlaps(call.weight)) grad = copy_of(grad);
  job_.count = rows_.size();
  job_.columns = shape.slice(1).size();
  job_.inputs[1] = whole(held_.emplace_back(grad), false);
  for (index_t k = 0; k < job_.states; ++k) job_.inputs[2 + k] = rows_in(call.states[k]);
  if (call.gives_step) {
    const Array step = Array::uninitialized(grad.shape(), result_spec(call).dtype, grad.context());
    result_ = Array::sparse(SType::row_sparse, shape, {step, rows_, {}});
    const Array weights = gather_rows(call.master ? call.master : call.weight, {rows_, rule});
    job_.inputs[0] = whole(held_.emplace_back(weights), false);
    job_.results[0] = whole(step, true);
    return;
  }
  result_ = in_place ? call.weight : copy_of(call.weight);
  job_.inputs[0] = job_.results[0] = rows_in(result_);
  if (call.reads_weight) job_.inputs[1] = job_.results[0];
  if (call.master) job_.inputs[0] = job_.results[1] = rows_in(call.master);
}

// A row_sparse array's stored rows are a dense table of their own, which first gains any that it
// lacks.
OptimizerJob::Operand Update::rows_in(const Array& array) {
  Array table = array, slots = rows_;
  if (!array.is_dense()) {
    RowTable& stored = replacements_.emplace_back(array, sparse_storage(array).rows()).second;
    slots = find_or_add_slots(stored, rows_, array.shape()[0]);
    table = stored.values;
  }
  held_.insert(held_.end(), {table, slots});
  return {writable_rows(as_table(table), slots), table.dtype(), slots.data<index_t>()};
}

// `out` is filled here, since the states have changed and Ctrl-C must not come in between.
Array Update::finish() const {
  for (const auto& [array, table] : replacements_) sparse_storage(array).replace(table);
  if (!out_) return result_;
  assign(out_, out_.is_dense() ? result_ : in_storage(result_, out_.stype()));
  return out_;
}

std::vector<double> numbers_in(const Array& array, std::string_view name) {
  const Array wide = astype(densified(array, name), DType::float64);
  std::vector<double> numbers(wide.size());
  device_of(wide).download(numbers.data(), wide);
  return numbers;
}

void describe_update(OpInfo& info, const char* formula, std::initializer_list<InputInfo> states) {
  info.doc = cat(formula, "\n\n");
  const bool decayed = info.doc.find('G') != std::string::npos;
  info.doc +=
      decayed ? "G is clip(rescale_grad * grad + wd * w). " : "g is clip(rescale_grad * grad). ";
  info.doc += states.size() ? "The states change in place, but the weight only with out=weight."
                            : "The weight changes only with out=weight.";
  info.inputs = {{"weight", "The weights w, dense or row_sparse, of a float dtype."},
                 {"grad", "The gradient of the weights, dense or row_sparse."}};
  info.inputs.insert(info.inputs.end(), states);
  for (InputInfo& input : info.inputs) input.sparse = true;
}

void describe_master(OpInfo& info) {
  info.doc = cat("`", info.names[0],
                 "` for 16-bit weights, computed on a float32 copy, with float32 states.");
  info.names = {"mp_" + info.names[0]};
  info.inputs.push_back({.name = "weight32",
                         .doc = "The float32 master copy of the weights. It changes in place when "
                                "the weight is updated.",
                         .sparse = true});
}

}  // namespace widend

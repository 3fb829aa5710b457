// Making sparse arrays, and changing an array's storage type.
#include "device/transfer.h"
#include "ops/common/elementwise.h"
#include "ops/common/ids.h"
#include "ops/common/partial_gradient.h"
#include "ops/common/row_sums.h"
#include "ops/sparse/csr.h"
#include "ops/sparse/stored_rows.h"

namespace widend {
namespace {

// Whether each of these int64 values exceeds the one before it by at least `gap`.
bool ascends(const Array& values, index_t gap) {
  constexpr index_t kChunk = 1 << 18;
  for (index_t first = 1; first < values.size(); first += kChunk) {
    const index_t last = min(first + kChunk, values.size());
    const Array steps = values.rows(first, last) - values.rows(first - 1, last - 1);
    if (device_of(values).find_outside(steps, gap, INT64_MAX)) return false;
  }
  return true;
}

// The elements of a dense matrix at these rows and columns.
Array elements_at(const Array& matrix, const Array& rows, const Array& columns) {
  const Array offsets =
      astype(rows, DType::int64) * matrix.shape()[1] + astype(columns, DType::int64);
  return take(reshape(matrix, {matrix.size()}), offsets, 0);
}

// The two makers keep the arrays that they are given, so a loaded file is not held twice.
struct MakeRowSparse {
  Shape shape;

  static void declare(Schema<MakeRowSparse>& op) {
    op.name("_row_sparse_array").doc("A row_sparse array; rows are sorted, and repeats summed.");
    op.composed_gradient().input("data", "The stored rows.");
    op.input("indices", "The row index of each entry of `data`.").kept();
    op.param("shape", &MakeRowSparse::shape, "The whole array's shape.").required();
  }
  Spec infer(const Spec& data, const Spec& indices) const {
    const Spec result{shape, data.dtype, SType::row_sparse};
    result.validate();
    if (indices.shape.rank() != 1 || data.shape != indices.shape + shape.slice(1)) {
      fail(ErrorKind::value, "`data` has shape ", data.shape, " and `indices` has shape ",
           indices.shape, ", which do not make rows of an array of shape ", shape);
    }
    return result;
  }
  void check_values(const Array&, const Array& indices) const {
    check_ids(indices, shape[0], OutOfRange::raise, {"indices", "the array"});
  }
  Array compute(Device&, const Array& data, const Array& indices) const {
    const Array rows = astype(indices, DType::int64);
    if (ascends(rows, 1)) return Array::sparse(SType::row_sparse, shape, {data, rows, {}});
    return sum_rows(shape, {indices, {.extent = shape[0]}}, data);
  }
  Gradients gradient(const Backward& b) const { return {take(b.dy, b.input(1), 0)}; }
};

struct MakeCsr {
  Shape shape;

  static void declare(Schema<MakeCsr>& op) {
    op.name("_csr_matrix").doc("A csr matrix; each row's columns are sorted, and repeats summed.");
    op.composed_gradient().input("data", "The stored values.");
    op.input("indices", "The column index of each entry of `data`.").kept();
    op.input("indptr", "Where each row starts, and where the last one ends.").kept();
    op.param("shape", &MakeCsr::shape, "The matrix's shape.").required();
  }
  void require(bool valid, index_t stored) const {
    if (valid) return;
    fail(ErrorKind::value, "`indices` and `indptr` do not describe ", stored,
         " elements of a matrix of shape ", shape);
  }
  Spec infer(const Spec& data, const Spec& indices, const Spec& indptr) const {
    require(shape.rank() == 2 && shape[0] >= 0 && shape[1] >= 0 && data.shape.rank() == 1 &&
                indices.shape == data.shape && indptr.shape.rank() == 1 &&
                indptr.size() - 1 == shape[0],
            data.size());
    return {shape, data.dtype, SType::csr};
  }
  void check_values(const Array& data, const Array& indices, const Array& indptr) const {
    Device& device = device_of(data);
    const Array starts = astype(indptr, DType::int64);
    require(element(starts, 0).as<index_t>() == 0 &&
                element(starts, shape[0]).as<index_t>() == data.size() &&
                !device.find_outside(indptr, 0, data.size()) && ascends(starts, 0) &&
                !device.find_outside(indices, 0, shape[1] - 1),
            data.size());
    // Float positions may have been rounded.
    check_ids(indices, shape[1], OutOfRange::clip, {"indices", "axis 1"});
    check_ids(indptr, data.size() + 1, OutOfRange::clip, {"indptr", "`data`"});
  }
  Array compute(Device&, const Array& data, const Array& indices, const Array& indptr) const {
    return ordered_csr(shape, {data, astype(indices, DType::int64), astype(indptr, DType::int64)});
  }
  Gradients gradient(const Backward& b) const {
    const Array columns = b.input(1);
    const Array rows = rows_of_entries({columns, {}, astype(b.input(2), DType::int64)});
    return {elements_at(b.dy, rows, columns)};
  }
};

struct CsrOfEntries {
  Shape shape;

  static void declare(Schema<CsrOfEntries>& op) {
    op.name("_coo_matrix")
        .doc("A csr matrix from values and their coordinates; duplicates are summed.");
    op.composed_gradient().input("data", "The values.");
    op.input("row", "The row index of each entry of `data`.")
        .kept()
        .input("col", "The column index of each entry of `data`.")
        .kept();
    op.param("shape", &CsrOfEntries::shape, "The matrix's shape.").required();
  }
  Spec infer(const Spec& data, const Spec& row, const Spec& col) const {
    require_same_shape(data, "data", row, "row");
    require_same_shape(data, "data", col, "col");
    return {shape, data.dtype, SType::csr};
  }
  void check_values(const Array&, const Array& row, const Array& col) const {
    check_ids(row, shape[0], OutOfRange::raise, {"row", "axis 0"});
    check_ids(col, shape[1], OutOfRange::raise, {"col", "axis 1"});
  }
  Array compute(Device&, const Array& data, const Array& row, const Array& col) const {
    return csr_of_entries(shape, astype(row, DType::int64).flat(), astype(col, DType::int64).flat(),
                          data.flat());
  }
  Gradients gradient(const Backward& b) const {
    return {elements_at(b.dy, b.input(1), b.input(2))};
  }
};

struct CountStored {
  std::optional<index_t> axis;

  static void declare(Schema<CountStored>& op) {
    op.name("contrib.getnnz").doc("The number of elements that a csr matrix stores, as int64.");
    op.input("data", "The csr matrix.").sparse();
    op.param("axis", &CountStored::axis,
             "The axis to count along: 1 gives a count for each row, and None the total.");
  }
  Spec infer(const Spec& data) const {
    if (data.stype != SType::csr) fail(ErrorKind::type, "`data` must be csr, not ", data.stype);
    return {{axis ? data.shape[1 - data.shape.normalize_axis(*axis)] : 1}, DType::int64};
  }
  Array compute(Device&, const Array& data) const {
    const SparseParts parts = data.parts();
    if (!axis) return full({1}, parts.values.size(), DType::int64, data.context());
    const index_t rows = data.shape()[0], columns = data.shape()[1];
    if (data.shape().normalize_axis(*axis) == 1) {
      return parts.indptr.rows(1, rows + 1) - parts.indptr.rows(0, rows);
    }
    const Array ones = call("ones_like", {parts.indices});
    return to_dense(sum_rows({columns}, {parts.indices, {.extent = columns}}, ones));
  }
  Gradients gradient(const Backward&) const { return {}; }
};

struct SparsePart {
  enum class Part { data, indices, indptr } part = Part::data;

  static void declare(Schema<SparsePart>& op) {
    op.name("_sparse_part").doc("A view of one of a sparse array's parts, only to be read.");
    op.shape_depends_on_values()
        .composed_gradient()
        .input("data", "The sparse array.")
        .sparse()
        .kept();
    op.param("part", &SparsePart::part, "The component array to return.",
             {"data", "indices", "indptr"})
        .required();
  }
  Spec infer(const Spec& data) const {
    const bool csr = data.stype == SType::csr;
    if (data.is_dense() || (part == Part::indptr && !csr))
      fail(ErrorKind::type, "a ", data.stype,
           " array does not have the component that `part` names");
    if (part == Part::indptr) return {{data.shape[0] + 1}, DType::int64};
    const Shape stored{kUnknownExtent};
    if (part == Part::indices) return {stored, DType::int64};
    return {csr ? stored : stored + data.shape.slice(1), data.dtype};
  }
  Array compute(Device&, const Array& data) const {
    const SparseParts parts = data.parts();
    const Array& chosen = part == Part::data      ? parts.values
                          : part == Part::indices ? parts.indices
                                                  : parts.indptr;
    return chosen.detached();
  }
  Gradients gradient(const Backward& b) const {
    if (part != Part::data) return {};
    const Array sparse = b.stored(0);
    const SparseParts parts = sparse.parts();
    return {sparse.stype() == SType::csr
                ? call(MakeCsr{sparse.shape()}, {b.dy, parts.indices, parts.indptr})
                : call(MakeRowSparse{sparse.shape()}, {b.dy, parts.indices})};
  }
};

struct Snapshot {
  static void declare(Schema<Snapshot>& op) {
    op.name("_snapshot")
        .rearranges()
        .takes_complex()
        .doc("A sparse array whose parts stay together if `data` gets new ones.");
    op.input("data", "The input array.").sparse();
  }
  Spec infer(const Spec& data) const { return data; }
  Array compute(Device&, const Array& data) const {
    return data.is_dense() ? data.detached()
                           : Array::sparse(data.stype(), data.shape(), data.parts());
  }
};

struct CastStorage {
  SType stype = SType::dense;

  static void declare(Schema<CastStorage>& op) {
    op.name("cast_storage", "sparse.cast_storage").rearranges();
    op.composed_gradient().doc(
        "A copy in another storage type. Zeros are left out where they can be.");
    op.input("data", "The input array.").sparse();
    op.param("stype", &CastStorage::stype, "The result's storage type.",
             {"default", "row_sparse", "csr"})
        .required();
  }
  Spec infer(const Spec& data) const { return {data.shape, data.dtype, stype}; }
  Array compute(Device&, const Array& data) const {
    return stype == data.stype() ? copy_of(data) : in_storage(data, stype);
  }
  index_t view_offset() const { return 0; }
  Gradients gradient(const Backward& b) const { return {b.dy}; }
};

// For the layers below, which can call an operator only by name.
template <SType kStype>
struct CastTo : CastStorage {
  CastTo() { stype = kStype; }

  static void declare(Schema<CastTo>& op) {
    op.name(kStype == SType::csr ? "_to_csr" : "_to_dense").rearranges().composed_gradient();
    op.doc("`cast_storage` to one storage type.").input("data", "The input array.").sparse();
  }
};

struct Retain {
  static void declare(Schema<Retain>& op) {
    op.name("sparse.retain")
        .doc(
            "Keeps only the given rows of a row_sparse array. Those that it did not store become "
            "stored zeros.");
    op.input("data", "A row_sparse array.").sparse();
    op.input("indices", "The indices of the rows to keep.").own_dtype().kept();
  }
  static Array kept_rows(const Array& indices, index_t extent) {
    return device_of(indices).sort_segments({indices, {.extent = extent}}, 0, extent).rows;
  }
  Spec infer(const Spec& data, const Spec&) const {
    if (data.stype != SType::row_sparse) {
      fail(ErrorKind::type, "`data` must be row_sparse, not ", data.stype);
    }
    return data;
  }
  void check_values(const Array& data, const Array& indices) const {
    check_ids(indices, data.shape()[0], OutOfRange::raise, {"indices", "`data`"});
  }
  Array compute(Device&, const Array& data, const Array& indices) const {
    const index_t extent = data.shape()[0];
    const Array rows = kept_rows(indices, extent);
    const Array values = gather_rows(data, {rows, {.extent = extent}});
    return Array::sparse(SType::row_sparse, data.shape(), {values, rows, {}});
  }
  Gradients gradient(const Backward& b) const {
    const Shape& shape = b.spec(0).shape;
    const Lookup rows{kept_rows(b.input(1), shape[0]), {.extent = shape[0]}};
    return {lookup_gradient(shape, 0, rows, rows_of(b.dy, rows)), {}};
  }
};

}  // namespace

WIDEND_REGISTER(MakeRowSparse, MakeCsr, CsrOfEntries, CountStored, SparsePart, Snapshot,
                CastStorage, CastTo<SType::csr>, CastTo<SType::dense>, Retain);

}  // namespace widend

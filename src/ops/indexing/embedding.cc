// Embedding and SparseEmbedding.
#include "device/transfer.h"
#include "dispatch/schema.h"
#include "ops/common/ids.h"
#include "ops/common/partial_gradient.h"
#include "ops/sparse/stored_rows.h"

namespace widend {
namespace {

struct Embedding {
  index_t input_dim = 0;
  index_t output_dim = 0;
  DType dtype = DType::float32;
  bool sparse_grad = false;
  std::optional<index_t> padding_idx;
  enum class Mode { raise, clip } mode = Mode::raise;

  static void declare(Schema<Embedding>& op) {
    op.name("Embedding", "sparse.Embedding");
    op.doc(
        "Looks up rows of a table: the result has shape data.shape + (output_dim,).\n\n"
        "An id out of range is an error. Rows that a row_sparse weight does not store read as "
        "zeros.");
    declare_arguments(op);
  }

  template <class Op>
  static void declare_arguments(Schema<Op>& op) {
    op.linear()
        .storage_dtypes(StorageDTypes::taken)
        .input("data", "The ids, of any dtype. Use int64 beyond 2^24 rows; floats truncate.")
        .own_dtype()
        .kept();
    op.input("weight",
             "The embedding table, dense or row_sparse, of shape (input_dim, output_dim).")
        .sparse();
    op.param("input_dim", &Embedding::input_dim,
             "The number of rows in the table: the size of the vocabulary.")
        .required();
    op.param("output_dim", &Embedding::output_dim, "The length of each embedding vector.")
        .required();
    op.param(
        "dtype", &Embedding::dtype,
        "In a symbol, the dtype of a `weight` that has none. The result has that of `weight`.");
    op.param("sparse_grad", &Embedding::sparse_grad,
             "In a symbol, makes the weight's gradient row_sparse. For an array, "
             "attach_grad(stype='row_sparse') does that.");
    op.param("padding_idx", &Embedding::padding_idx,
             "A row that reads as zeros and gets no gradient; negative counts from the end.")
        .keyword_only();
    op.param("mode", &Embedding::mode,
             "For an id outside [0, input_dim): raise, or read the nearest row.", {"raise", "clip"})
        .keyword_only();
  }

  void infer_inputs(PartialSpecs in, PartialSpecs) const {
    in[1].fill_shape(Shape{input_dim, output_dim});
    in[1].sparse_gradient = sparse_grad;
  }
  void infer_input_dtypes(PartialSpecs in) const { in[1].fill_dtype(dtype); }
  Spec infer(const Spec& data, const Spec& weight) const {
    if (weight.shape != Shape{input_dim, output_dim}) {
      fail(ErrorKind::value, "`weight` has shape ", weight.shape, ", but input_dim is ", input_dim,
           " and output_dim is ", output_dim);
    }
    if (weight.stype == SType::csr) {
      fail(ErrorKind::type, "`weight` must be dense or row_sparse, not csr");
    }
    if (padding_idx && (*padding_idx < -input_dim || *padding_idx >= input_dim)) {
      fail(ErrorKind::value, "`padding_idx` is ", *padding_idx, ", but `weight` has ", input_dim,
           " rows");
    }
    return {data.shape + Shape{output_dim}, weight.dtype};
  }

  void check_values(const Array& data, const Array&) const {
    check_ids(data, input_dim, mode == Mode::raise ? OutOfRange::raise : OutOfRange::clip,
              {"data", "`weight`", " Pass mode='clip' to read the nearest row instead."});
  }

  IdRule rule() const {
    const index_t padding = !padding_idx ? kNoRow : *padding_idx + (*padding_idx < 0) * input_dim;
    return rule_for(input_dim, OutOfRange::clip, padding);
  }

  void forward(Device&, const Array& out, const Array& data, const Array& weight) const {
    gather_rows(out, weight, {data, rule()});
  }

  Gradients gradient(const Backward& b) const {
    if (b.is_variable(0))
      fail(ErrorKind::value, "the ids in `data` have no gradient; detach() them");
    return {{}, lookup_gradient(b.spec(1).shape, 0, {b.input(0), rule()}, b.dy)};
  }
};

struct SparseEmbedding : Embedding {
  bool deterministic = false;

  static void declare(Schema<SparseEmbedding>& op) {
    op.name("contrib.SparseEmbedding");
    op.doc("Embedding, under the name that MXNet gives it for a row_sparse weight and gradient.");
    declare_arguments(op);
    op.param("deterministic", &SparseEmbedding::deterministic,
             "Ignored: the gradient is always deterministic.")
        .keyword_only();
  }
  void infer_inputs(PartialSpecs in, PartialSpecs out) const {
    Embedding::infer_inputs(in, out);
    in[1].sparse_gradient = true;
  }
};

}  // namespace

WIDEND_REGISTER(Embedding, SparseEmbedding);

}  // namespace widend

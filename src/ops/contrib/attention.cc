// The products of multi-head attention, on projections that interleave queries, keys and values.
#include <cmath>

#include "ops/common/configured.h"
#include "ops/common/matrices.h"

namespace widend {
namespace {

// An array of (steps, batch, heads * parts * width), in which each head has its parts in a row.
struct Projections {
  index_t steps, batch, heads, parts, width;

  Projections(const Spec& array, const char* name, index_t heads, index_t parts)
      : heads(heads), parts(parts) {
    require_rank(array, name, 3, 3);
    require_dtype(Types::floats, array.dtype, name);
    require_at_least(1, heads, "heads");
    const Shape& shape = array.shape;
    steps = shape[0], batch = shape[1], width = shape[2] / parts / heads;
    if (width == 0 || width * parts * heads != shape[2]) {
      fail(ErrorKind::value, "`", name, "` has shape ", shape,
           ", but its last extent must be a positive multiple of ", parts, " x ", heads, " heads");
    }
  }
  index_t matrices() const { return checked_mul(batch, heads); }

  // As (batch * heads, steps, width).
  Array part(const Array& array, index_t which) const {
    const index_t each = parts * width;
    return call("_getitem", array,
                {{"offset", array.spec().size() > 0 ? which * width : 0},
                 {"shape", Shape{matrices(), steps, width}},
                 {"strides", Shape{each, checked_mul(matrices(), each), 1}}});
  }
};

// Self-attention has all three parts in one array. Otherwise the queries have their own.
template <bool kSelf>
struct InterleavedProduct {
  static constexpr const char* kKeys = kSelf ? "queries_keys_values" : "keys_values";
  static constexpr index_t kParts = kSelf ? 3 : 2;

  index_t heads = 0;

  template <class Op>
  static void describe(Schema<Op>& op, const char* name, const char* doc) {
    op.name(cat("contrib.interleaved_matmul_", kSelf ? "selfatt_" : "encdec_", name).c_str());
    op.composite().doc(doc);
    op.param("heads", &InterleavedProduct::heads, "The number of attention heads.").required();
  }
  template <class Op>
  static void declare_keys(Schema<Op>& op) {
    op.input(kKeys, kSelf ? "Each head's query, key and value in turn, as (steps, batch, heads * 3 "
                            "* width)."
                          : "Each head's key and value in turn, as (steps, batch, heads * 2 * "
                            "width).");
  }
  Projections keys_of(const Spec& array) const { return {array, kKeys, heads, kParts}; }
};

template <bool kSelf>
struct AttentionScores : InterleavedProduct<kSelf> {
  static void declare(Schema<AttentionScores>& op) {
    AttentionScores::describe(op, "qk",
                              "Each head's queries times its keys, divided by sqrt(width). The "
                              "result is (batch * heads, queries' steps, keys' steps).");
    if (!kSelf) op.input("queries", "The queries, as (steps, batch, heads * width).");
    AttentionScores::declare_keys(op);
  }
  Projections queries_of(const Spec& array) const {
    return kSelf ? this->keys_of(array) : Projections(array, "queries", this->heads, 1);
  }
  Spec infer(Specs in) const {
    const Projections queries = queries_of(in[0]), keys = this->keys_of(in.back());
    if (!kSelf) {
      require_same_dtype(in[0], "queries", in[1], "keys_values");
      require_shape(in[0], "queries", {queries.steps, keys.batch, keys.heads * keys.width});
    }
    return {{keys.matrices(), queries.steps, keys.steps}, in[0].dtype};
  }
  Array compute(Device&, Arrays in) const {
    const Projections queries = queries_of(in[0].spec()), keys = this->keys_of(in.back().spec());
    // Scaling first keeps float16's products in range, and has fewer elements to scale.
    return product(queries.part(in[0], 0) / std::sqrt(static_cast<double>(keys.width)),
                   keys.part(in.back(), keys.parts - 2), false, true);
  }
};

template <bool kSelf>
struct AttentionValues : InterleavedProduct<kSelf> {
  static void declare(Schema<AttentionValues>& op) {
    AttentionValues::describe(op, "valatt",
                              "Each head's attention weights times its values. The result is "
                              "(queries' steps, batch, heads * width).");
    AttentionValues::declare_keys(op);
    op.input("attention", "The weights, as (batch * heads, queries' steps, keys' steps).");
  }
  Spec infer(const Spec& array, const Spec& attention) const {
    const Projections values = this->keys_of(array);
    require_same_dtype(array, this->kKeys, attention, "attention");
    require_rank(attention, "attention", 3, 3);
    const index_t queries = kSelf ? values.steps : attention.shape[1];
    require_shape(attention, "attention", {values.matrices(), queries, values.steps});
    return {{queries, values.batch, values.heads * values.width}, array.dtype};
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    const Projections values = this->keys_of(in[0].spec());
    const Array mixed = product(in[1], values.part(in[0], values.parts - 1));
    return reshape(move_axis(mixed, 0, 1), result.shape);
  }
};

struct DivSqrtDim {
  static void declare(Schema<DivSqrtDim>& op) {
    op.name("contrib.div_sqrt_dim")
        .composite()
        .doc("Divides by the square root of the last axis's extent. Integers give floats.");
    op.input("data", "The input array.");
  }
  Spec infer(const Spec& data) const {
    require_rank(data, "data", 1);
    return {data.shape, result_dtype(Promotion::real, data)};
  }
  Array compute(Device&, const Spec& result, Arrays in) const {
    const auto extent = static_cast<double>(max(result.shape[result.shape.rank() - 1], 1));
    return astype(dense_form(in[0]), result.dtype) / std::sqrt(extent);
  }
};

}  // namespace

WIDEND_REGISTER(AttentionScores<true>, AttentionScores<false>, AttentionValues<true>,
                AttentionValues<false>, DivSqrtDim);

}  // namespace widend

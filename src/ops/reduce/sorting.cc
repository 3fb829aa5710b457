// Sorting. It is stable, and NaN is the largest value.
#include "ops/common/addresses.h"
#include "ops/common/checks.h"
#include "ops/common/ids.h"

namespace widend {
namespace {

struct Ordering {
  std::optional<index_t> axis = -1;
  bool is_ascend = true;

  template <class Op>
  static void declare_axis(Schema<Op>& op) {
    op.param("axis", &Ordering::axis, "The axis to sort along; None flattens the array first.");
  }
  Shape lines(const Shape& shape) const { return around_or_flat(shape, axis); }

  // The shape of the first `count` of each line.
  Shape leading(Shape shape, index_t count) const {
    if (!axis) return {count};
    shape[shape.normalize_axis(*axis)] = count;
    return shape;
  }

  void sort(const Array& values, const Array& positions, const Array& data, index_t count) const {
    const Shape three = lines(data.shape()), kept{three[0], count, three[2]};
    device_of(data).sort(values ? values.reshaped(kept) : values,
                         positions ? positions.reshaped(kept) : positions, data.reshaped(three),
                         !is_ascend);
  }

  // Zeros, with `values` where the first `count` of each line came from.
  Array unsorted(const Array& values, const Array& data, index_t count,
                 Array positions = {}) const {
    const Shape three = lines(data.shape());
    if (!positions) {
      positions = Array::uninitialized({three[0], count, three[2]}, DType::int64, data.context());
      sort({}, positions, data, count);
    }
    const Array out = zeros_like(data, data.shape());
    put_distinct(out, values, Along{Reader(positions), {.extent = three[1]}, count, three[2]},
                 positions.size());
    return out;
  }
};

constexpr const char* kPositionsDoc =
    "The indices' dtype; by default float32 if that holds them all, and else int64.";

struct Sort : Ordering {
  static void declare(Schema<Sort>& op) {
    op.name("sort")
        .method()
        .storage_dtypes(StorageDTypes::widened)
        .doc("Sorts along an axis. NaN counts as the largest value.");
    declare_axis(op.input("data", "The input array.").kept());
    op.param("is_ascend", &Sort::is_ascend, "Sort in ascending order, and not descending.");
  }
  Spec infer(const Spec& data) const {
    return {leading(data.shape, lines(data.shape)[1]), data.dtype};
  }
  void forward(Device&, const Array& out, const Array& data) const {
    sort(out, {}, data, lines(data.shape())[1]);
  }
  Gradients gradient(const Backward& b) const {
    return {unsorted(b.dy, b.input(0), lines(b.spec(0).shape)[1])};
  }
};

struct Argsort : Ordering {
  std::optional<DType> dtype;

  static void declare(Schema<Argsort>& op) {
    op.name("argsort")
        .method()
        .storage_dtypes(StorageDTypes::widened)
        .doc("The indices that sort the array along an axis. The sort is stable.");
    declare_axis(op.input("data", "The input array."));
    op.param("is_ascend", &Argsort::is_ascend, "Sort in ascending order, and not descending.");
    op.param("dtype", &Argsort::dtype, kPositionsDoc);
  }
  Spec infer(const Spec& data) const {
    const index_t length = lines(data.shape)[1];
    return {leading(data.shape, length), position_dtype(dtype, DType::float32, length - 1)};
  }
  void forward(Device&, const Array& out, const Array& data) const {
    sort({}, out, data, lines(data.shape())[1]);
  }
  Gradients gradient(const Backward&) const { return {Array()}; }
};

struct TopK : Ordering {
  enum class Returns { value, indices, mask, both };

  index_t k = 1;
  Returns ret_typ = Returns::indices;
  std::optional<DType> dtype;

  TopK() { is_ascend = false; }

  static void declare(Schema<TopK>& op) {
    op.name("topk")
        .method()
        .composite()
        .storage_dtypes(StorageDTypes::widened)
        .doc(
            "The k largest or smallest elements along an axis, in sorted order. Ties keep their "
            "order.");
    declare_axis(op.input("data", "The input array.").kept());
    op.param("k", &TopK::k, "The number of elements to select; 0 or less selects all.");
    op.param("ret_typ", &TopK::ret_typ,
             "What to return: the values, their indices, a mask in the shape of `data`, or both "
             "values and indices.",
             {"value", "indices", "mask", "both"});
    op.param("is_ascend", &TopK::is_ascend, "Select the smallest elements, and not the largest.");
    op.param("dtype", &TopK::dtype, kPositionsDoc);
  }
  bool gives_values() const { return ret_typ == Returns::value || ret_typ == Returns::both; }
  index_t count(const Shape& shape) const {
    const index_t length = lines(shape)[1];
    if (k > length)
      fail(ErrorKind::value, "`k` is ", k, ", but the axis has ", length, " elements");
    return k > 0 ? k : length;
  }
  index_t output_count() const { return ret_typ == Returns::both ? 2 : 1; }
  SpecList infer(const Spec& data) const {
    const Shape shape = leading(data.shape, count(data.shape));
    if (ret_typ == Returns::mask) return {data};
    SpecList results;
    if (gives_values()) results.push_back({shape, data.dtype});
    if (ret_typ != Returns::value) {
      results.push_back({shape, position_dtype(dtype, DType::float32, lines(data.shape)[1] - 1)});
    }
    return results;
  }
  ArrayList compute(Device&, const SpecList& specs, Arrays in) const;
};

struct FindTopK : TopK {
  Array positions;  // If it is an array, the forward pass fills it for the backward one.

  static void declare(Schema<FindTopK>& op) {
    op.name("_topk").storage_dtypes(StorageDTypes::widened).input("data", "").kept();
  }
  ArrayList compute(Device& device, const SpecList& specs, Arrays in) const {
    const Array& data = in[0];
    const index_t kept = count(data.shape());
    if (ret_typ == Returns::mask) {
      const Array mask = unsorted(number_like(data, 1), data, kept);
      mark_as_mask(mask);
      return {mask};
    }
    ArrayList results;
    for (const Spec& spec : specs) {
      results.push_back(Array::uninitialized(spec.shape, spec.dtype, data.context()));
    }
    const Array indices = ret_typ != Returns::value ? results.back() : Array();
    sort(gives_values() ? results[0] : Array(), positions ? positions : indices, data, kept);
    if (positions && indices) device.convert(indices, positions);
    return results;
  }
  Gradients gradient(const Backward& b) const {
    if (!gives_values()) return {Array()};
    return {unsorted(b.dy, b.input(0), count(b.spec(0).shape), positions)};
  }
};

ArrayList TopK::compute(Device&, const SpecList& specs, Arrays in) const {
  constexpr index_t kMostKept = 1 << 27;  // More are found again, which takes time and no memory.
  const bool keeps = is_recording() && gives_values() && specs[0].size() <= kMostKept;
  const Array positions =
      keeps ? Array::uninitialized(specs[0].shape, DType::int64, in[0].context()) : Array();
  return call_many(FindTopK{*this, positions}, {in[0]});
}

}  // namespace

WIDEND_REGISTER(Sort, Argsort, TopK);

}  // namespace widend

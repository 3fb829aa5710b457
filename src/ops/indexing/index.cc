// What `array[key]` comes to when the key has arrays in it, or names one element.
#include <cstring>

#include "autograd/views.h"
#include "device/transfer.h"
#include "dispatch/masks.h"
#include "ops/common/elementwise.h"
#include "ops/common/ids.h"
#include "ops/common/partial_gradient.h"
#include "ops/common/strided.h"

namespace widend {
namespace {

// Adds what an id contributes to a row's number. Negative ids count from the end.
struct AddSteps {
  index_t extent, stride;

  WIDEND_INLINE index_t operator()(index_t row, index_t id) const {
    return add(row, multiply(id < 0 ? add(id, extent) : id, stride));
  }
  void into(const Array& out, const Array& rows, const Array& ids) const {
    in_one_dtype(DType::int64, out, std::array{rows, ids},
                 [&](const Array& part, Arrays in) { map_as<index_t>(*this, part, in[0], in[1]); });
  }
};

struct Positions {
  index_t axis = 0, extent = 0;
  bool converts = true;

  static void declare(Schema<Positions>& op) {
    op.name("_index").storage_dtypes(StorageDTypes::taken);
    op.doc("An index array as int64 positions in [0, extent), checked as in Python.");
    op.input("index", "The index array.");
    op.param("axis", &Positions::axis, "The axis being indexed, for error messages.").required();
    op.param("extent", &Positions::extent, "The extent of the axis being indexed.").required();
    op.param("converts", &Positions::converts,
             "If false, `index` is only checked, and not converted to int64.");
  }
  Spec infer(const Spec& index) const {
    require_at_least(0, extent, "extent");
    return {index.shape, converts ? DType::int64 : index.dtype};
  }
  void check_values(const Array& index) const {
    if (is_sum_of_masks(index)) {
      fail(ErrorKind::index,
           "a sum or difference of masks could mean a mask or positions; use ~a, a | b or != 0 for "
           "a mask, and astype('int64') for positions");
    }
    check_ids(index, extent, OutOfRange::from_end, {"index", cat("axis ", axis)});
  }
  Array compute(Device&, const Array& index) const {
    if (!converts) return index.detached();
    const Array positions = Array::uninitialized(index.shape(), DType::int64, index.context());
    AddSteps{extent, 1}.into(positions, number_like(positions, 0), index);
    return positions;
  }
};

// Rows of an array that is seen as a matrix. Their numbers are worked out a slab at a time, since
// keys that broadcast are far smaller than the list of them would be.
struct SelectedRows {
  Shape shape;  // Of the selection. Its last axis is a row, along which keys do not vary.
  index_t offset = 0;
  Shape extents, strides;
  bool masked = false;

  template <class Op>
  static void declare_selection(Schema<Op>& op) {
    op.takes_complex().linear().input("keys", "Checked ids that broadcast to `shape`.");
    op.kept().variadic();
    op.param("shape", &SelectedRows::shape, "The shape of the selection, whose last axis is a row.")
        .required();
    op.param("offset", &SelectedRows::offset, "The row that ids of 0 name.");
    op.param("extents", &SelectedRows::extents, "For each key, what its negative ids count from.");
    op.param("strides", &SelectedRows::strides, "For each key, the rows from one id to the next.");
    op.param("masked", &SelectedRows::masked, "The only key is a mask with an entry for each row.");
  }
  index_t width() const { return shape[shape.rank() - 1]; }

  void check_keys(const Spec& data, Specs keys) const {
    bool varies_along_row = false;
    for (const Spec& key : keys) {
      varies_along_row |= key.shape.rank() > 0 && key.shape[key.shape.rank() - 1] != 1;
    }
    const bool keys_fit = masked ? keys.size() == 1 && shape.rank() == 2
                                 : extents.rank() == std::ssize(keys) &&
                                       strides.rank() == extents.rank() && !varies_along_row;
    if (!keys_fit || shape.rank() < 2 || shape.size() == 0 || data.size() == 0 ||
        data.size() % width()) {
      fail(ErrorKind::value, "the keys do not select ", shape, " from shape ", data.shape);
    }
  }

  // Calls body(first selected row, the rows' numbers, their part of `values`) for each slab.
  void for_each_slab_of(Arrays keys, const Array& values, bool all_at_once,
                        FunctionRef<void(index_t, const Array&, const Array&)> body) const {
    const Context context = keys[0].context();
    const index_t most =
        all_at_once ? INT64_MAX : max(slab_size(context) * min(width(), 16), width());
    if (masked) return for_each_masked_slab(keys[0].flat(), values, most / width(), body);
    ArrayList operands(keys.begin(), keys.end());
    if (values) operands.push_back(values);
    for_each_slab(shape, operands, most, [&](index_t first, const Shape& slab, Arrays parts) {
      const auto of_rows = [](const Shape& own) { return own.slice(0, max(own.rank() - 1, 0)); };
      const Array rows = Array::uninitialized(of_rows(slab), DType::int64, context);
      for (index_t i = 0; i < std::ssize(keys); ++i) {
        AddSteps{extents[i], strides[i]}.into(rows, i ? rows : number_like(rows, offset),
                                              parts[i].reshaped(of_rows(parts[i].shape())));
      }
      body(first / width(), rows, values ? broadcast_to(parts.back(), slab) : values);
    });
  }

  void for_each_masked_slab(const Array& mask, const Array& values, index_t most,
                            FunctionRef<void(index_t, const Array&, const Array&)> body) const {
    index_t done = 0;
    for (index_t first = 0, count; first < mask.size(); first += count) {
      count = min(most, mask.size() - first);
      const Array rows = call("_nonzero", {mask.view(first, {count})});
      if (rows.size() == 0) continue;
      AddSteps{0, 1}.into(rows, number_like(rows, first), rows);
      const bool each_its_own = values && values.shape().rank() == 2 && values.shape()[0] > 1;
      const Array part = each_its_own ? values.rows(done, done + rows.size()) : values;
      body(done, rows, values ? broadcast_to(part, {rows.size(), width()}) : values);
      done += rows.size();
      allow_interrupt();
    }
    if (done != shape[0])
      fail(ErrorKind::value, "the mask selects ", done, " rows, not ", shape[0]);
  }

  Lookup all_rows(const Backward& b, index_t first_key) const {
    ArrayList keys;
    for (index_t i = first_key; i < b.inputs(); ++i) keys.push_back(b.input(i));
    Lookup lookup{{}, {.extent = b.spec(0).shape.size() / width()}};
    for_each_slab_of(keys, {}, true,
                     [&](index_t, const Array& rows, const Array&) { lookup.ids = rows; });
    return lookup;
  }
};

struct GetRows : SelectedRows {
  static void declare(Schema<GetRows>& op) {
    op.name("_getitem_rows").rearranges().doc("The rows that some keys select.");
    declare_selection(op.input("data", "The input array."));
  }
  Spec infer(Specs in) const {
    check_keys(in[0], in.subspan(1));
    return {shape, in[0].dtype};
  }
  void forward(Device& device, const Array& out, Arrays in) const {
    const Array table = as_table(in_rows_of(in[0], width())), rows_out = in_rows_of(out, width());
    out.writable();
    for_each_slab_of(in.subspan(1), {}, false, [&](index_t first, const Array& rows, const Array&) {
      device.gather(rows_out.rows(first, first + rows.size()), table,
                    {rows, {.extent = table.shape()[1]}});
    });
  }
  Gradients gradient(const Backward& b) const {
    const Lookup rows = all_rows(b, 1);
    const Shape table{rows.rule.extent, width()};
    return {view_gradient(b.spec(0).shape, 0, table, lookup_gradient(table, 0, rows, b.dy))};
  }
};

struct PutRows : SelectedRows {
  static void declare(Schema<PutRows>& op) {
    op.name("_setitem_rows").storage_dtypes(StorageDTypes::taken).mutates();
    op.doc("Writes the rows that some keys select. The last of equal rows wins.");
    op.input("data", "The array to change.");
    declare_selection(op.input("values", "The values to write, which broadcast to `shape`."));
  }
  Spec infer(Specs in) const {
    require_same_dtype(in[0], "data", in[1], "values");
    check_keys(in[0], in.subspan(2));
    broadcast_strides(in[1].shape, shape);
    return in[0];
  }
  Array compute(Device&, Arrays in) const {
    const Array table = in_rows_of(in[0], width());
    // A lazy array could refuse a later slab.
    const bool all_at_once = table.storage().lazy_bytes() > 0;
    for_each_slab_of(
        in.subspan(2), in[1], all_at_once, [&](index_t, const Array& rows, const Array& values) {
          put_rows(table, {rows, {.extent = table.shape()[0]}}, in_rows_of(values, width()));
        });
    return in[0];
  }
  Gradients gradient(const Backward& b) const {
    const Array written = written_rows_gradient(all_rows(b, 2), in_rows_of(b.dy, width()));
    return {Array(), sum_to(written.reshaped(shape), b.spec(1).shape)};
  }
};

// Holds a copy of one element, and can be written only if that can.
class ElementCopy final : public Storage {
 public:
  explicit ElementCopy(const Array& element)
      : ElementCopy(element,
                    element.context().type == DeviceType::cpu ? Array() : copy_of(element)) {}

  bool is_read_only() const override { return element_.is_read_only(); }
  void will_write(ByteRange) override {
    element_.storage().will_write({element_.data(), element_.bytes()});
  }
  void will_write_scattered(index_t, index_t, RangeStarts) override { will_write({}); }

 private:
  ElementCopy(const Array& element, const Array& copy)
      : Storage(copy ? copy.writable() : bytes_), copy_(copy), element_(element) {
    original = &element_;
    if (copy) return;
    element.storage().will_read({element.data(), element.bytes()});
    std::memcpy(bytes_, element.data(), element.bytes());
  }

  alignas(16) std::byte bytes_[16];  // On the CPU, these take the place of `copy_`.
  const Array copy_, element_;
};

// So that x[0], x[1] = x[1], x[0] swaps.
struct Element {
  index_t offset = 0;
  Shape shape;
  bool recorded = false;

  static void declare(Schema<Element>& op) {
    op.name("_element").takes_complex().rearranges().gives_view();
    op.doc("A copy of one element. What is written to it is written to the element too.");
    op.input("data", "The input array.");
    op.param("offset", &Element::offset, "The element's flat position.");
    op.param("shape", &Element::shape, "The result's shape, which has one element.");
    op.param("recorded", &Element::recorded, "Whether autograd follows earlier writes to `data`.");
  }
  Spec infer(const Spec& data) const {
    if (offset < 0 || offset >= data.size() || shape.size() != 1)
      fail(ErrorKind::value, "shape ", data.shape, " has no element ", offset, " of shape ", shape);
    return {shape, data.dtype};
  }
  Array compute(Device&, const Array& data) const {
    const Array original = data.view(offset, shape);
    if (data.storage().original) return original;
    note_view(original, data, recorded);
    return {shape, data.dtype(), data.context(), std::make_shared<ElementCopy>(original)};
  }
  index_t view_offset() const { return offset; }
  Gradients gradient(const Backward& b) const {
    if (b.spec(0).shape == shape) return {b.dy};
    return {strided_gradient(b.spec(0).shape, {offset, shape, shape.strides()}, b.dy)};
  }
};

}  // namespace

WIDEND_REGISTER(Positions, GetRows, PutRows, Element);

}  // namespace widend

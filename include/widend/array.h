// The array handle.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "widend/context.h"
#include "widend/dtype.h"
#include "widend/shape.h"

namespace widend {

class Storage;
struct Node;
struct SparseParts;
struct ViewRecord;

// The numbers are those of the .params format.
enum class SType { dense = 0, row_sparse = 1, csr = 2 };

std::string_view to_text(SType stype);

// All that inference knows about an array.
struct Spec {
  Shape shape;
  DType dtype = DType::float32;
  SType stype = SType::dense;
  // The value, if the caller wrote a number and not an array. Numbers rank lowest in promotion.
  std::optional<Scalar> number = {};

  index_t size() const { return shape.size(); }
  bool is_dense() const { return stype == SType::dense; }

  // Throws if no array can have this shape and dtype in this storage type.
  void validate() const;
};

// Copies of a handle name the same array, so `const` protects the handle and not the elements.
// A dense array is a contiguous, row-major range of a Storage.
class Array {
 public:
  // No array; converts to false.
  Array() = default;

  // Inlined, counting references made up much of each operator's code, and of the build's time.
  Array(const Array& other);
  Array(Array&& other) noexcept = default;
  Array& operator=(const Array& other);
  Array& operator=(Array&& other) noexcept;
  ~Array();

  // A dense array at the start of a storage that is large enough.
  Array(const Shape& shape, DType dtype, Context context, std::shared_ptr<Storage> storage);

  // A dense array that the caller is about to fill. Throws if memory could not hold it.
  static Array uninitialized(const Shape& shape, DType dtype, Context context);

  // Zeros. A large dense array on the CPU commits its pages only as they are written.
  static Array zeros(const Spec& spec, Context context);

  // Host memory that the caller owns and keeps alive.
  static Array borrow(void* data, const Shape& shape, DType dtype);

  // Memory that `owner` keeps alive, for as long as this array or a view of it exists.
  static Array adopt(void* data, const Shape& shape, DType dtype, Context context,
                     std::shared_ptr<void> owner, bool read_only);

  // Takes the parts on trust: see SparseParts.
  static Array sparse(SType stype, const Shape& shape, SparseParts parts);

  explicit operator bool() const { return state_ != nullptr; }
  const Spec& spec() const { return state_->spec; }
  const Shape& shape() const { return spec().shape; }
  DType dtype() const { return spec().dtype; }
  SType stype() const { return spec().stype; }
  bool is_dense() const { return stype() == SType::dense; }
  Context context() const { return state_->context; }

  // Another handle on the same elements, unknown to autograd.
  Array detached() const;

  // Only for a new array of rank 0 that holds `value`: see Spec::number.
  void mark_as_number(const Scalar& value) { state_->spec.number = value; }

  // Whether one handle is a copy of the other.
  bool is(const Array& other) const { return state_ == other.state_; }

  // Whether the two are exactly the same elements, and whether they have any in common.
  bool same_elements(const Array& other) const;
  bool overlaps(const Array& other) const;

  // Rises with each write to this array or to one that shares its storage.
  index_t version() const;

  bool is_read_only() const;

  // Autograd's records of this array, and of its relation to views. Use them only under the tape's
  // lock.
  std::shared_ptr<Node>& node() const { return state_->node; }
  std::shared_ptr<ViewRecord>& view_record() const { return state_->view_record; }

  // ---- Dense arrays ----

  index_t size() const { return state_->size; }
  index_t bytes() const { return size() * size_of(dtype()); }
  Storage& storage() const { return *state_->storage; }

  // Whether nothing but this handle can reach the elements.
  bool is_sole_owner() const;

  // Views. `offset` counts elements; `rows` cuts the first axis.
  Array view(index_t offset, const Shape& shape) const;
  Array reshaped(const Shape& shape) const { return view(0, shape); }
  Array flat() const { return view(0, {size()}); }
  Array rows(index_t first, index_t last) const;
  Array reinterpreted(const Shape& shape, DType dtype) const;  // Of just as many bytes.

  // The pointer through which to read every element. Those whose fill is pending get their values
  // first, which throws if memory could not hold them.
  template <class T = std::byte>
  const T* data() const {
    if (state_->may_be_pending) [[unlikely]]
      finish_fill();
    return reinterpret_cast<const T*>(state_->data);
  }

  // Where the elements are. Read or write through it only what Storage::fill has been told of.
  const std::byte* address() const { return state_->data; }

  // The pointer through which to write every element. If the array is lazy and memory could not
  // hold it whole, this throws, so take it before changing anything.
  template <class T = std::byte>
  T* writable() const {
    prepare_write();
    return reinterpret_cast<T*>(state_->data);
  }

  // ---- Sparse arrays ----

  SparseParts parts() const;
  void set_parts(SparseParts parts) const;

 private:
  struct SparseCell;
  struct State {
    Spec spec;
    Context context;
    index_t size = 0;
    std::byte* data = nullptr;
    bool may_be_pending = false;
    std::atomic<index_t> finished_fill =
        0;  // The last Storage::pending_fill that it has had whole.
    std::shared_ptr<Storage> storage;
    std::shared_ptr<SparseCell> sparse;
    std::shared_ptr<Node> node;
    std::shared_ptr<ViewRecord> view_record;

    State(const Spec& spec, Context context) : spec(spec), context(context) {}
    State(const Shape& shape, DType dtype, Context context)
        : spec{shape, dtype}, context(context) {}
  };

  void finish_fill() const;
  void prepare_write() const;

  std::shared_ptr<State> state_;
};

// Index arrays are int64 and never change once they are part of an array.
struct SparseParts {
  Array values;   // row_sparse: (stored rows, ...). csr: (stored elements,).
  Array indices;  // row_sparse: the stored rows, strictly ascending. csr: each value's column.
  Array indptr;   // csr only: where each row starts in `values`, and where the last one ends.
};

using Arrays = std::span<const Array>;
using ArrayList = std::vector<Array>;
using SpecList = std::vector<Spec>;

// A borrowed list of specs, or of the specs of some arrays, so that a call copies none of them.
class Specs {
 public:
  Specs() = default;
  Specs(Arrays arrays) : first_(arrays.data()), size_and_kind_(arrays.size() << 1 | 1) {}
  Specs(const Spec* specs, std::size_t size) : first_(specs), size_and_kind_(size << 1) {}
  Specs(const SpecList& specs) : Specs(specs.data(), specs.size()) {}

  std::size_t size() const { return size_and_kind_ >> 1; }
  bool empty() const { return size() == 0; }
  const Spec& operator[](std::size_t i) const {
    return of_arrays() ? arrays()[i].spec() : specs()[i];
  }
  const Spec& back() const { return (*this)[size() - 1]; }

  Specs subspan(std::size_t first, std::size_t count) const {
    return of_arrays() ? Specs(Arrays(arrays() + first, count)) : Specs(specs() + first, count);
  }
  Specs subspan(std::size_t first) const { return subspan(first, size() - first); }

  struct Iterator {
    const Specs* list;
    std::size_t position;

    const Spec& operator*() const { return (*list)[position]; }
    void operator++() { ++position; }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }

 private:
  bool of_arrays() const { return size_and_kind_ & 1; }
  const Array* arrays() const { return static_cast<const Array*>(first_); }
  const Spec* specs() const { return static_cast<const Spec*>(first_); }

  // Two words are passed in registers. A third would put every call's lists on the stack.
  const void* first_ = nullptr;
  std::size_t size_and_kind_ = 0;
};

// An array of rank 0. Throws if `dtype` cannot hold the value.
Array scalar_array(const Scalar& value, DType dtype, Context context);

// Whether an array holds the answers of a comparison or a logical operator, or is bool. As an index
// it then selects, and does not name positions. Writing anything else to it ends that.
bool is_mask(const Array& array);
void mark_as_mask(const Array& array);

// The same after a write to `part`. If that lies in a mask that was whole at `version`, all of that
// one still is.
void mark_as_mask(const Array& part, index_t version);

// The same elements, for another library to read and write for as long as the result exists.
// Autograd notices those writes.
Array lend(const Array& array);

}  // namespace widend

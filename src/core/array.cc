#include "widend/array.h"

#include "device/device.h"
#include "device/profiler_scope.h"
#include "device/sparse_storage.h"

namespace widend {
namespace {

std::shared_ptr<Storage> allocate(const Shape& shape, DType dtype, Context context,
                                  Contents contents) {
  const index_t bytes = checked_mul(shape.size(), size_of(dtype));
  std::shared_ptr<Storage> storage = device_of(context).allocate(bytes, contents);
  if (!profiling_memory.load(std::memory_order_relaxed)) return storage;
  return counted(std::move(storage), context, bytes);
}

SparseParts no_stored_elements(const Spec& spec, Context context) {
  const bool csr = spec.stype == SType::csr;
  if (csr ? spec.shape.rank() != 2 : spec.shape.rank() < 1) {
    fail(ErrorKind::value, "a ", spec.stype, " array cannot have shape ", spec.shape);
  }
  // A sparse array may have more than 2^63 elements, so its size is never taken whole.
  if (std::ranges::any_of(spec.shape, [](index_t extent) { return extent < 0; })) {
    fail(ErrorKind::value, "the shape ", spec.shape, " has a negative extent");
  }
  return {
      Array::zeros({csr ? Shape{0} : Shape{0} + spec.shape.slice(1), spec.dtype}, context),
      Array::zeros({{0}, DType::int64}, context),
      csr ? Array::zeros({{checked_add(spec.shape[0], 1)}, DType::int64}, context) : Array(),
  };
}

class AdoptedStorage final : public Storage {
 public:
  AdoptedStorage(void* data, std::shared_ptr<void> owner, bool read_only)
      : Storage(static_cast<std::byte*>(data)), owner_(std::move(owner)), read_only_(read_only) {
    loans = !read_only;
  }

  bool is_read_only() const override { return read_only_; }
  bool is_shared() const override { return true; }
  void will_write(ByteRange) override {
    if (read_only_) fail(ErrorKind::value, "the array is read-only; write to a copy instead");
  }
  void will_write_scattered(index_t, index_t, Places) override { will_write({}); }

 private:
  const std::shared_ptr<void> owner_;
  const bool read_only_;
};

}  // namespace

// Shared by detached handles, so that they see the parts being replaced.
struct Array::SparseCell : SparseStorage {
  using SparseStorage::SparseStorage;
};

Array::Array(const Shape& shape, DType dtype, Context context, std::shared_ptr<Storage> storage)
    : state_(std::make_shared<State>(Spec{shape, dtype}, context)) {
  state_->size = shape.size();
  state_->data = storage->data;
  state_->storage = std::move(storage);
}

Array Array::uninitialized(const Shape& shape, DType dtype, Context context) {
  return {shape, dtype, context, allocate(shape, dtype, context, Contents::uninitialized)};
}

Array Array::zeros(const Spec& spec, Context context) {
  if (spec.stype != SType::dense) {
    return sparse(spec.stype, spec.shape, no_stored_elements(spec, context));
  }
  return {spec.shape, spec.dtype, context,
          allocate(spec.shape, spec.dtype, context, Contents::zeros)};
}

Array Array::borrow(void* data, const Shape& shape, DType dtype) {
  return {shape, dtype, Context{}, std::make_shared<Storage>(static_cast<std::byte*>(data))};
}

Array Array::adopt(void* data, const Shape& shape, DType dtype, Context context,
                   std::shared_ptr<void> owner, bool read_only) {
  device_of(context);
  if (shape.size() > 0 && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    fail(ErrorKind::value, "memory that is not aligned for ", dtype, " cannot be shared");
  }
  return {shape, dtype, context,
          std::make_shared<AdoptedStorage>(data, std::move(owner), read_only)};
}

bool Array::is_read_only() const { return is_dense() && storage().is_read_only(); }

Array Array::sparse(SType stype, const Shape& shape, SparseParts parts) {
  if (is_complex(parts.values.dtype()) || is_storage_dtype(parts.values.dtype()))
    fail(ErrorKind::type, "a ", stype, " array cannot be ", parts.values.dtype());
  Array array;
  array.state_ =
      std::make_shared<State>(Spec{shape, parts.values.dtype(), stype}, parts.values.context());
  array.state_->storage = array.state_->sparse =
      std::make_shared<SparseCell>(std::move(parts), shape.rank() ? shape[0] : 0);
  return array;
}

Array Array::detached() const {
  if (is_dense()) return reshaped(shape());
  Array array;
  array.state_ = std::make_shared<State>(spec(), context());
  array.state_->storage = array.state_->sparse = state_->sparse;
  return array;
}

bool Array::same_elements(const Array& other) const {
  if (!is_dense() || !other.is_dense()) return state_->sparse == other.state_->sparse;
  return data() == other.data() && size() == other.size() && dtype() == other.dtype();
}

bool Array::overlaps(const Array& other) const {
  if (!is_dense() || !other.is_dense()) return same_elements(other);
  const auto &mine = storage().in_file, &theirs = other.storage().in_file;
  if (mine && theirs && mine->file == theirs->file) {
    const index_t gap = theirs->offset + (other.data() - other.storage().data) - mine->offset -
                        (data() - storage().data);
    return gap < bytes() && -gap < other.bytes();
  }
  return std::less()(data(), other.data() + other.bytes()) &&
         std::less()(other.data(), data() + bytes());
}

index_t Array::version() const { return storage().version(); }

bool Array::is_sole_owner() const {
  return state_.use_count() == 1 && state_->storage.use_count() == 1 && !storage().is_shared();
}

Array Array::view(index_t offset, const Shape& shape) const {
  Array array(shape, dtype(), context(), state_->storage);
  if (offset < 0 || array.size() > size() - offset) {
    fail(ErrorKind::index, "a view of shape ", shape, " at ", offset, " leaves an array of ",
         size(), " elements");
  }
  array.state_->data = state_->data + offset * size_of(dtype());
  return array;
}

Array Array::reinterpreted(const Shape& shape, DType dtype) const {
  Array array(shape, dtype, context(), state_->storage);
  if (array.bytes() != bytes())
    fail(ErrorKind::value, "a view of another dtype must have as many bytes");
  array.state_->data = state_->data;
  return array;
}

Array Array::rows(index_t first, index_t last) const {
  const Shape row = shape().slice(1);
  return view(first * row.size(), Shape{last - first} + row);
}

void Array::prepare_write() const {
  storage().will_write({data(), bytes()});
  storage().count_write();
}

SparseParts Array::parts() const { return state_->sparse->parts(); }

void Array::set_parts(SparseParts parts) const { state_->sparse->replace(std::move(parts)); }

}  // namespace widend

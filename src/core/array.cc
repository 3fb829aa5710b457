#include "widend/array.h"

#include "core/storage.h"

namespace widend {

void Spec::validate() const {
  if (is_dense()) return void(size());
  if (is_complex(dtype) || is_storage_dtype(dtype))
    fail(ErrorKind::type, "a ", stype, " array cannot be ", dtype);
  if (stype == SType::csr ? shape.rank() != 2 : shape.rank() < 1) {
    fail(ErrorKind::value, "a ", stype, " array cannot have shape ", shape);
  }
  // A sparse array may have more than 2^63 elements, so its size is never taken whole.
  if (std::ranges::any_of(shape, [](index_t extent) { return extent < 0; })) {
    fail(ErrorKind::value, "the shape ", shape, " has a negative extent");
  }
}

Array::Array(const Array& other) = default;
Array& Array::operator=(const Array& other) = default;
Array& Array::operator=(Array&& other) noexcept = default;
Array::~Array() = default;

Array::Array(const Shape& shape, DType dtype, Context context, std::shared_ptr<Storage> storage)
    : state_(std::make_shared<State>(shape, dtype, context)) {
  state_->size = shape.size();
  state_->data = storage->data;
  state_->may_be_pending = storage->may_be_pending;
  state_->storage = std::move(storage);
}

Array Array::borrow(void* data, const Shape& shape, DType dtype) {
  return {shape, dtype, Context{}, std::make_shared<Storage>(static_cast<std::byte*>(data))};
}

bool Array::is_read_only() const { return is_dense() && storage().is_read_only(); }

bool Array::same_elements(const Array& other) const {
  if (!is_dense() || !other.is_dense()) return state_->sparse == other.state_->sparse;
  return address() == other.address() && size() == other.size() && dtype() == other.dtype();
}

bool Array::overlaps(const Array& other) const {
  if (!is_dense() || !other.is_dense()) return same_elements(other);
  const auto &mine = storage().in_file, &theirs = other.storage().in_file;
  if (mine && theirs && mine->file == theirs->file) {
    const index_t gap = theirs->offset + (other.address() - other.storage().data) - mine->offset -
                        (address() - storage().data);
    return gap < bytes() && -gap < other.bytes();
  }
  return std::less()(address(), other.address() + other.bytes()) &&
         std::less()(other.address(), address() + bytes());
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

void Array::finish_fill() const {
  const index_t pending = storage().pending_fill;
  if (pending == 0 || pending == state_->finished_fill) return;
  storage().fill(1, bytes(), [&](index_t) { return address(); });
  state_->finished_fill = pending;
}

void Array::prepare_write() const {
  storage().will_write({data(), bytes()});
  storage().count_write();
}

}  // namespace widend

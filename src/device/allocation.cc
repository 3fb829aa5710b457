// The members of Array that need a device: making arrays, and the parts of sparse ones.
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
  spec.validate();
  const bool csr = spec.stype == SType::csr;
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
  void will_write_scattered(index_t, index_t, RangeStarts) override { will_write({}); }

 private:
  const std::shared_ptr<void> owner_;
  const bool read_only_;
};

}  // namespace

// Shared by detached handles, so that they see the parts being replaced.
struct Array::SparseCell : SparseStorage {
  using SparseStorage::SparseStorage;
};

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

Array Array::adopt(void* data, const Shape& shape, DType dtype, Context context,
                   std::shared_ptr<void> owner, bool read_only) {
  device_of(context);
  if (shape.size() > 0 && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    fail(ErrorKind::value, "memory that is not aligned for ", dtype, " cannot be shared");
  }
  return {shape, dtype, context,
          std::make_shared<AdoptedStorage>(data, std::move(owner), read_only)};
}

Array Array::sparse(SType stype, const Shape& shape, SparseParts parts) {
  Array array;
  array.state_ =
      std::make_shared<State>(Spec{shape, parts.values.dtype(), stype}, parts.values.context());
  array.spec().validate();
  array.state_->storage = array.state_->sparse =
      std::make_shared<SparseCell>(std::move(parts), shape.rank() ? shape[0] : 0);
  return array;
}

Array Array::detached() const {
  if (is_dense()) {
    const Array view = reshaped(shape());
    view.state_->spec.number = spec().number;
    return view;
  }
  Array array;
  array.state_ = std::make_shared<State>(spec(), context());
  array.state_->storage = array.state_->sparse = state_->sparse;
  return array;
}

SparseParts Array::parts() const { return state_->sparse->parts(); }

void Array::set_parts(SparseParts parts) const { state_->sparse->replace(std::move(parts)); }

}  // namespace widend

// Transfers, fills and copies.
#include <cstring>

#include "core/complex.h"
#include "core/offset_calculator.h"
#include "device/cuda/launch.h"

namespace widend::cuda {
namespace {

template <class Unit>
struct Put {
  Unit* to;
  Unit value;

  __device__ void operator()(index_t) const { *to = value; }
};

template <class From>
struct Convert {
  DType dtype;
  void* to;
  const From* from;

  __device__ void operator()(index_t i) const {
    with_stored_type(dtype, [&]<class To>() { static_cast<To*>(to)[i] = cast<To>(from[i]); });
  }
};

template <class Unit>
struct CopyStrided {
  Unit* to;
  const Unit* from;
  OffsetCalculator<2> layout;

  __device__ void operator()(index_t i) const {
    index_t offsets[2];
    layout.locate(i, offsets);
    to[offsets[0]] = from[offsets[1]];
  }
};

}  // namespace

void Gpu::upload(const Array& to, const void* from) {
  if (to.size() > 1) {
    return call("copy to the device", [&] {
      return cudaMemcpy(to.writable(), from, to.bytes(), cudaMemcpyHostToDevice);
    });
  }
  // A number travels as a kernel's argument: a copy would first wait for all earlier work.
  with_unit(size_of(to.dtype()), [&]<class Unit>() {
    Put<Unit> put{to.writable<Unit>(), {}};
    if (to.size() == 1) std::memcpy(&put.value, from, sizeof(Unit));
    launch(*this, to.size(), put);
  });
}

void Gpu::download(void* to, const Array& from) {
  if (from.size() == 0) return;
  call("copy from the device",
       [&] { return cudaMemcpy(to, from.data(), from.bytes(), cudaMemcpyDeviceToHost); });
}

void Gpu::copy_from_peer(const Array& to, const Array& from) {
  if (to.size() == 0) return;
  // This waits for earlier work on both devices, and later work on both waits for it.
  call("copy between devices", [&] {
    return cudaMemcpyPeer(to.writable(), id_, from.data(), static_cast<int>(from.context().id),
                          to.bytes());
  });
}

void Gpu::zero(const Array& out) {
  if (out.size() == 0) return;
  call("clear memory", [&] { return cudaMemsetAsync(out.writable(), 0, out.bytes()); });
}

void Gpu::convert(const Array& to, const Array& from) {
  if (is_complex(to.dtype()) || is_complex(from.dtype())) return convert_complex(to, from);
  if (to.size() == 0) return;
  if (to.dtype() == from.dtype()) {
    return call("copy on the device", [&] {
      return cudaMemcpyAsync(to.writable(), from.data(), to.bytes(), cudaMemcpyDeviceToDevice);
    });
  }
  with_stored_type(from.dtype(), [&]<class From>() {
    launch(*this, to.size(), Convert<From>{to.dtype(), to.writable(), from.data<From>()});
  });
}

void Gpu::copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                       const StridedView& from_view) {
  const Shape& shape = to_view.shape;
  if (shape.size() == 0) return;
  const OffsetCalculator<2> layout(shape, {to_view.strides, from_view.strides});
  with_unit(size_of(to.dtype()), [&]<class Unit>() {
    launch(*this, shape.size(),
           CopyStrided<Unit>{to.writable<Unit>() + to_view.offset,
                             from.data<Unit>() + from_view.offset, layout});
  });
}

}  // namespace widend::cuda

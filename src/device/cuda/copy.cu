// Transfers, fills and copies.
#include <cstring>

#include "core/complex.h"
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

}  // namespace

void Gpu::upload(const Array& to, const void* from) {
  if (to.size() > 1)
    return staging_.upload(to.writable(), static_cast<const std::byte*>(from), to.bytes());
  // One number is quicker as a kernel's argument.
  with_unit(size_of(to.dtype()), [&]<class Unit>() {
    Put<Unit> put{to.writable<Unit>(), {}};
    if (to.size() == 1) std::memcpy(&put.value, from, sizeof(Unit));
    launch(*this, to.size(), put);
  });
}

void Gpu::download(void* to, const Array& from) {
  staging_.download(static_cast<std::byte*>(to), from.data(), from.bytes());
}

Device::Download Gpu::download_later(Array from) {
  if (from.size() == 0 || from.bytes() > Staging::kPieceBytes) return Device::download_later(from);
  return [buffer = staging_.start_download(from.data(), from.bytes()), bytes = from.bytes()](
             void* to) { Staging::finish_download(static_cast<std::byte*>(to), buffer, bytes); };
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

}  // namespace widend::cuda

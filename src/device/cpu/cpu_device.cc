// The CPU's memory and contiguous copies.
#include "device/cpu/cpu_device.h"

#include <unistd.h>

#include <cstring>

#include "core/complex.h"
#include "device/cpu/prefetch.h"
#include "device/cpu/streaming.h"
#include "memory/host_memory.h"

namespace widend::cpu {
namespace {

Device& find(index_t) {
  static CpuDevice& device = *new CpuDevice;
  return device;
}

const Backend backend{"CPU", find, nullptr, nullptr};
[[maybe_unused]] const bool registered = register_backend(DeviceType::cpu, backend);

}  // namespace

MemoryInfo CpuDevice::memory_info() {
  return {available_memory(), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
}

void CpuDevice::empty_cache() { empty_host_cache(); }

std::shared_ptr<Storage> CpuDevice::allocate(index_t bytes, Contents contents) {
  return allocate_host(bytes, contents);
}

void CpuDevice::upload(const Array& to, const void* from) {
  std::byte* target = to.writable();
  parallel_for(to.bytes(), kTaskBytes, [&](index_t first, index_t last) {
    std::memcpy(target + first, static_cast<const std::byte*>(from) + first, last - first);
  });
}

void CpuDevice::download(void* to, const Array& from) {
  upload(Array::borrow(to, from.shape(), from.dtype()), from.data());
}

void CpuDevice::zero(const Array& out) {
  if (out.storage().discard({out.address(), out.bytes()})) return out.storage().count_write();
  std::byte* target = out.writable();
  parallel_for(out.bytes(), kTaskBytes,
               [&](index_t first, index_t last) { std::memset(target + first, 0, last - first); });
}

void CpuDevice::convert(const Array& to, const Array& from) {
  if (is_complex(to.dtype()) || is_complex(from.dtype())) return convert_complex(to, from);
  std::byte* target = to.writable();
  const std::byte* values = from.data();
  const index_t to_size = size_of(to.dtype());
  const index_t from_size = size_of(from.dtype());
  const bool streams = is_beyond_caches(to.bytes());
  parallel_for(to.size(), grain_for(to_size), [&](index_t first, index_t last) {
    if (!streams) {
      return kernels().convert(to.dtype(), target + first * to_size, from.dtype(),
                               values + first * from_size, last - first);
    }
    Stream stream;
    for (index_t count; first < last; first += count) {
      count = min(kStreamedBlockBytes / to_size, last - first);
      const std::byte* source = values + first * from_size;
      prefetch_ahead(source, count * from_size);
      if (to.dtype() != from.dtype()) {
        kernels().convert(to.dtype(), stream.buffer, from.dtype(), source, count);
        source = stream.buffer;
      }
      stream.copy(target + first * to_size, source, count * to_size);
    }
  });
}

}  // namespace widend::cpu

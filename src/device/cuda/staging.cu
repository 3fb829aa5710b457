#include "device/cuda/staging.h"

#include <cstring>
#include <utility>

#include "core/threads.h"
#include "device/cuda/gpu.h"

namespace widend::cuda {
namespace {

// One core copies more slowly than the bus.
void copy_on_host(void* to, const void* from, index_t bytes) {
  parallel_for(bytes, kMiB / 2, [&](index_t first, index_t last) {
    std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
                last - first);
  });
}

}  // namespace

Staging::Lease Staging::lease(index_t bytes) {
  Pool& pool = bytes <= small_.bytes ? small_ : large_;
  Buffer* buffer = nullptr;
  {
    const std::lock_guard guard(mutex_);
    if (!pool.idle.empty() && (pool.count >= pool.most || pool.idle[0]->last_use.is_reached())) {
      buffer = pool.idle[0];
      pool.idle.pop_front();
    } else {
      auto made = std::make_unique<Buffer>(gpu_);
      gpu_.call("pin host memory", [&] { return cudaMallocHost(&made->data, pool.bytes); });
      buffer = made.release();
      ++pool.count;
    }
  }
  const Lease leased(buffer, [this, &pool](Buffer* used) {
    const std::lock_guard guard(mutex_);
    pool.idle.push_back(used);
  });
  leased->last_use.wait();
  return leased;
}

void Staging::upload(std::byte* to, const std::byte* from, index_t bytes) {
  for (index_t first = 0; first < bytes; first += kPieceBytes) {
    const index_t count = min(kPieceBytes, bytes - first);
    const Lease buffer = lease(count);
    copy_on_host(buffer->data, from + first, count);
    gpu_.call("copy to the device", [&] {
      return cudaMemcpyAsync(to + first, buffer->data, count, cudaMemcpyHostToDevice);
    });
    buffer->last_use.record();
  }
}

Staging::Lease Staging::start_download(const std::byte* from, index_t bytes) {
  const Lease buffer = lease(bytes);
  gpu_.call("copy from the device",
            [&] { return cudaMemcpyAsync(buffer->data, from, bytes, cudaMemcpyDeviceToHost); });
  buffer->last_use.record();
  return buffer;
}

void Staging::finish_download(std::byte* to, const Lease& buffer, index_t bytes) {
  buffer->last_use.wait();
  copy_on_host(to, buffer->data, bytes);
}

// The GPU fills the next buffer while the host empties this one.
void Staging::download(std::byte* to, const std::byte* from, index_t bytes) {
  const auto start = [&](index_t first) {
    return first < bytes ? start_download(from + first, min(kPieceBytes, bytes - first)) : nullptr;
  };
  Lease next = start(0);
  for (index_t first = 0; next; first += kPieceBytes) {
    const Lease own = std::exchange(next, start(first + kPieceBytes));
    finish_download(to + first, own, min(kPieceBytes, bytes - first));
  }
}

}  // namespace widend::cuda

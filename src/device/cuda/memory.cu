// Device memory: plain allocations, and a cache that spares the device-wide wait of cudaFree.
// A freed block may be handed out at once, as the stream orders its new use after its old one.
#include <utility>

#include "core/threads.h"
#include "device/cuda/gpu.h"

namespace widend::cuda {

class Gpu::Block final : public Storage {
 public:
  Block(Gpu& gpu, ByteRange block)
      : Storage(const_cast<std::byte*>(block.start)), gpu_(gpu), bytes_(block.bytes) {}
  ~Block() override {
    const auto guard = lock(LockId::memory);
    gpu_.cache_->put({data, bytes_});
  }

 private:
  Gpu& gpu_;
  index_t bytes_;
};

MemoryInfo Gpu::memory_info() {
  std::size_t free = 0, total = 0;
  call("measure its memory", [&] { return cudaMemGetInfo(&free, &total); });
  return {static_cast<index_t>(free), static_cast<index_t>(total)};
}

void Gpu::release(ByteRange block) noexcept {
  try {
    call("free memory", [&] { return cudaFree(const_cast<std::byte*>(block.start)); });
  } catch (const Error& error) {
    postponed_ = error;
  }
}

void Gpu::throw_postponed() {
  const auto guard = lock(LockId::memory);
  if (postponed_) throw *std::exchange(postponed_, std::nullopt);
}

void Gpu::empty_cache() {
  {
    const auto guard = lock(LockId::memory);
    cache_->clear();
  }
  throw_postponed();
}

ByteRange Gpu::obtain(index_t bytes) {
  throw_postponed();
  {
    const auto guard = lock(LockId::memory);
    if (const ByteRange cached = cache_->take(bytes); cached.start) return cached;
  }
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      void* start = nullptr;
      call("allocate memory", [&] { return cudaMalloc(&start, bytes); });
      return {static_cast<std::byte*>(start), bytes};
    } catch (const Error& error) {
      if (error.kind != ErrorKind::memory) throw;
    }
    empty_cache();
  }
  const MemoryInfo memory = memory_info();
  fail(ErrorKind::memory, "out of memory on gpu(", id_, "): this needs ", size_text(bytes),
       ", but only ", size_text(memory.free), " of ", size_text(memory.total),
       " is available. Arrays on a GPU always take their full size, zeros included");
}

std::shared_ptr<Storage> Gpu::allocate(index_t bytes, Contents contents) {
  const index_t rounded = round_up(std::clamp<index_t>(bytes, 1, index_t{1} << 62), 512);
  auto block = std::make_shared<Block>(*this, obtain(rounded));
  if (contents == Contents::zeros && bytes > 0) {
    call("clear memory", [&] { return cudaMemsetAsync(block->data, 0, bytes); });
  }
  return block;
}

}  // namespace widend::cuda

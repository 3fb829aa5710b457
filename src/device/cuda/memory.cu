// Device memory: plain allocations, and a cache that spares the device-wide wait of cudaFree.
// A freed block may be handed out at once, as the stream orders its new use after its old one. One
// that was lent may be in use on any stream, so such blocks first collect until a device-wide wait.
#include "core/threads.h"
#include "device/cuda/gpu.h"

namespace widend::cuda {

class Gpu::Block final : public Storage {
 public:
  Block(Gpu& gpu, ByteRange block)
      : Storage(const_cast<std::byte*>(block.start)), gpu_(gpu), bytes_(block.bytes) {}
  ~Block() override { gpu_.recycle({data, bytes_}, was_lent); }

 private:
  Gpu& gpu_;
  index_t bytes_;
};

MemoryInfo Gpu::memory_info() {
  std::size_t free = 0, total = 0;
  call("measure its memory", [&] { return cudaMemGetInfo(&free, &total); });
  return {static_cast<index_t>(free), static_cast<index_t>(total)};
}

void Gpu::recycle(ByteRange block, bool was_lent) noexcept {
  constexpr index_t kMostLentBlocks = 64;
  const auto guard = lock(LockId::memory);
  if (!was_lent) return cache_->put(block);
  lent_.push_back(block);
  lent_bytes_ += block.bytes;
  if (std::ssize(lent_) >= kMostLentBlocks || lent_bytes_ > total_bytes_ / 64) {
    postponing_errors([&] { reclaim_lent(); });
  }
}

void Gpu::reclaim_lent() {
  if (lent_.empty()) return;
  call("finish the work of all streams", [] { return cudaDeviceSynchronize(); });
  for (const ByteRange block : lent_) cache_->put(block);
  lent_.clear();
  lent_bytes_ = 0;
}

void Gpu::free_unused_memory() {
  {
    const auto guard = lock(LockId::memory);
    reclaim_lent();
    cache_->clear();
  }
  throw_postponed();
}

void Gpu::empty_cache() {
  synchronize();
  free_unused_memory();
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
    free_unused_memory();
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

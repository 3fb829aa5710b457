// One GPU. All work goes to its default stream, so kernels, copies and the reuse of freed memory
// happen in the order of the calls, from whichever thread.
#pragma once

#include <cuda_runtime.h>

#include <deque>

#include "device/cuda/staging.h"
#include "device/device.h"
#include "memory/block_cache.h"

namespace widend::cuda {

// Throws unless `status` is success. `what` completes "CUDA failed to ...".
void check(cudaError_t status, std::string_view what);

class Gpu final : public Device {
 public:
  explicit Gpu(int id);

  // Runs CUDA calls on this GPU and checks the status that they return. The thread is left with
  // the context that it had, or with none, since other libraries in the process rely on that.
  void call(std::string_view what, FunctionRef<cudaError_t()> calls) const;

  // For destructors, which cannot throw: a later call throws the error.
  void postponing_errors(FunctionRef<void()> work) noexcept;

  // Unlike `synchronize` and `empty_cache`, these two never call the host program, so they may run
  // under a lock.
  void wait();
  void free_unused_memory();

  Array scratch(const Shape& shape, DType dtype) const {
    return Array::uninitialized(shape, dtype, {DeviceType::gpu, id_});
  }
  index_t multiprocessors() const { return multiprocessors_; }

  std::string name() override;
  MemoryInfo memory_info() override;
  void empty_cache() override;
  void synchronize() override;
  std::unique_ptr<Event> record_event() override;
  void order_before(std::uintptr_t stream) override;
  void keep_until_done(std::shared_ptr<void> owner) noexcept override;
  std::shared_ptr<Storage> allocate(index_t bytes, Contents contents) override;
  void upload(const Array& to, const void* from) override;
  void download(void* to, const Array& from) override;
  Download download_later(Array from) override;
  void copy_from_peer(const Array& to, const Array& from) override;
  void zero(const Array& out) override;
  void convert(const Array& to, const Array& from) override;
  void copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                    const StridedView& from_view) override;
  void sum(const Array& out, const Array& in) override;
  void sort(const Array& values, const Array& positions, const Array& in, bool descending) override;
  void gemm(const Array& out, const MatrixOperand& a, const MatrixOperand& b,
            double alpha) override;
  void factor(const Array& status, const FactorizationJob& job) override;
  void solve(const Array& b, const TriangularOperand& a) override;
  void fft(const Array& rows, bool inverse) override;
  std::optional<index_t> find_outside(const Array& ids, index_t low, index_t high) override;
  void gather(const Array& out, const Array& table, const Lookup& lookup) override;
  void scatter(const Array& table, const Array& rows, const Array& values) override;
  void csr_positions(const Array& out, const SparseParts& csr, index_t columns) override;
  std::vector<index_t> count_bands(const Lookup& lookup, index_t band) override;
  Segments sort_segments(const Lookup& lookup, index_t first, index_t last) override;
  void segment_sum(const Array& out, const Segments& segments, const Array& values) override;
  void segment_add(const Array& table, const Segments& segments, const Array& values) override;
  void weighted_segment_sum(const Array& out, const SparseParts& csr, const Array& table) override;

 private:
  class Block;

  struct Borrowed {
    std::shared_ptr<void> owner;
    std::shared_ptr<Marker> last_use;
  };

  ByteRange obtain(index_t bytes);
  void recycle(ByteRange block, bool was_lent) noexcept;
  void reclaim_lent();
  void return_borrowed();
  void throw_postponed();

  const int id_;
  void* context_ = nullptr;
  index_t multiprocessors_ = 0, total_bytes_ = 0;
  Staging staging_{*this};

  // Guarded by LockId::memory.
  std::optional<BlockCache> cache_;
  std::vector<ByteRange> lent_;  // Freed, but another library's work may still be using them.
  index_t lent_bytes_ = 0;

  std::mutex mutex_;  // Guards the rest.
  std::deque<Borrowed> borrowed_;
  std::optional<Error> postponed_;
};

}  // namespace widend::cuda

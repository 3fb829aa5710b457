// Copies between a GPU and the host, through pinned buffers. A copy from pageable memory would
// first wait for all earlier work, and would not overlap the bus's transfer with the host's.
#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "device/cuda/marker.h"
#include "widend/base.h"

namespace widend::cuda {

class Staging {
 public:
  struct Buffer {
    explicit Buffer(Gpu& gpu) : last_use(gpu) {}

    Marker last_use;
    void* data = nullptr;
  };
  // Dropping it gives the buffer back, even while the GPU is still using that.
  using Lease = std::shared_ptr<Buffer>;

  static constexpr index_t kPieceBytes = 8 * kMiB;

  explicit Staging(Gpu& gpu) : gpu_(gpu) {}

  // It waits only if the GPU has yet to read all the buffers.
  void upload(std::byte* to, const std::byte* from, index_t bytes);
  void download(std::byte* to, const std::byte* from, index_t bytes);

  // A download of at most one piece, in two halves.
  Lease start_download(const std::byte* from, index_t bytes);
  static void finish_download(std::byte* to, const Lease& buffer, index_t bytes);

 private:
  // It grows past `most` only while every buffer is leased.
  struct Pool {
    const index_t bytes, most;
    index_t count = 0;
    std::deque<Buffer*> idle = {};  // Oldest first.
  };

  Lease lease(index_t bytes);

  Gpu& gpu_;
  std::mutex mutex_;
  Pool small_{64 * kKiB, 64}, large_{kPieceBytes, 8};
};

}  // namespace widend::cuda

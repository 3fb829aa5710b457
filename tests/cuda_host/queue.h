// One emulated device's default stream. Its work runs at once, but counts as finished only when the
// host has waited for it, which is as late as it could on a GPU.
#pragma once

#include <cuda_runtime.h>

#include <deque>
#include <vector>

namespace standin {

class Queue {
 public:
  long end() const { return queued_; }
  bool has_reached(long point) const { return point <= finished_; }

  void add_work() { ++queued_; }

  // These are part of the latest work. Until that has finished, the host must leave an upload's
  // source as it is, and finds no result at a download's target.
  void add_upload(const void* host, std::size_t bytes);
  void add_download(void* host, const void* device, std::size_t bytes);

  // Fails if an upload's source was changed too early.
  cudaError_t wait_for(long point);

 private:
  struct HostCopy {
    long point;
    bool is_upload;
    char* host;
    std::vector<char> bytes;
  };

  long queued_ = 0, finished_ = 0;
  std::deque<HostCopy> copies_;
};

}  // namespace standin

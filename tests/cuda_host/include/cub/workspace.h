// What the stand-ins for CUB's algorithms share.
#pragma once

#include <cuda_runtime.h>

namespace cub {

// Answers the query for the workspace's size, or checks the workspace and runs `work`.
template <class Count, class Work>
cudaError_t run(void* workspace, std::size_t& bytes, Count count, const Work& work) {
  static_assert(sizeof(Count) == 8, "CUB takes the width of its offsets from the count's type");
  const std::size_t needed = 1000 + count / 16;
  if (!workspace) bytes = needed;
  standin::count(standin::kLibraryCalls);
  return standin::on_device([&] {
    if (!workspace) return cudaSuccess;
    const bool valid = bytes >= needed && standin::is_allocated(workspace, bytes) && work();
    return valid ? cudaSuccess : cudaErrorInvalidValue;
  });
}

}  // namespace cub

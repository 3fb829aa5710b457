#pragma once

#include <cub/workspace.h>

#include <numeric>

namespace cub {

struct DeviceScan {
  template <class T, class Count>
  static cudaError_t ExclusiveSum(void* workspace, std::size_t& bytes, T* in, T* out, Count count) {
    return run(workspace, bytes, count, [&] {
      if (!standin::is_allocated(out, count * sizeof(T))) return false;
      std::exclusive_scan(in, in + count, out, T{0});
      return true;
    });
  }
};

}  // namespace cub

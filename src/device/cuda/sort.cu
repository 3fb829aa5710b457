#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "device/cuda/sort.h"

namespace widend::cuda {
namespace {

// CUB is called twice: without a workspace it only says how large that must be. It picks the width
// of its offsets from the type of the count, which is always index_t here.
void with_workspace(const Gpu& gpu, std::string_view what,
                    FunctionRef<cudaError_t(void*, std::size_t&)> algorithm) {
  std::size_t bytes = 0;
  gpu.call(what, [&] { return algorithm(nullptr, bytes); });
  const Array workspace = gpu.scratch({static_cast<index_t>(bytes)}, DType::uint8);
  gpu.call(what, [&] { return algorithm(workspace.writable(), bytes); });
}

}  // namespace

void exclusive_sum(const Gpu& gpu, const Array& values) {
  index_t* data = values.writable<index_t>();
  with_workspace(gpu, "scan", [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(workspace, bytes, data, data, values.size());
  });
}

void sort_pairs(const Gpu& gpu, Array& keys, Array& values, int bits) {
  if (keys.size() < 2 || bits == 0) return;
  const Array other_keys = gpu.scratch(keys.shape(), DType::int64);
  const Array other_values = gpu.scratch(keys.shape(), DType::int64);
  // Unsigned, because CUB flips a signed key's top bit before it looks at any.
  cub::DoubleBuffer<std::uint64_t> key_buffers(keys.writable<std::uint64_t>(),
                                               other_keys.writable<std::uint64_t>());
  cub::DoubleBuffer<index_t> value_buffers(values.writable<index_t>(),
                                           other_values.writable<index_t>());
  with_workspace(gpu, "sort", [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, key_buffers, value_buffers,
                                           keys.size(), 0, bits);
  });
  if (key_buffers.selector) keys = other_keys;
  if (value_buffers.selector) values = other_values;
}

}  // namespace widend::cuda

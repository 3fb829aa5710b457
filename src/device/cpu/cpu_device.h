// The CPU's primitives. They split work into tasks; the loops inside are in kernels/.
#pragma once

#include "core/threads.h"
#include "device/cpu/kernels.h"
#include "device/device.h"

namespace widend::cpu {

class CpuDevice final : public Device {
 public:
  CpuDevice() : Device(DeviceType::cpu) {}

  std::string name() override { return "CPU"; }
  MemoryInfo memory_info() override;
  void empty_cache() override;
  void synchronize() override {}
  std::shared_ptr<Storage> allocate(index_t bytes, Contents contents) override;
  void upload(const Array& to, const void* from) override;
  void download(void* to, const Array& from) override;
  void zero(const Array& out) override;
  void convert(const Array& to, const Array& from) override;
  void copy_strided(const Array& to, const StridedView& to_view, const Array& from,
                    const StridedView& from_view) override;
  void sum(const Array& out, const Array& in) override;
  void sort(const Array& values, const Array& positions, const Array& in, bool descending) override;
  void gemm(const Array& out, const MatrixOperand& a, const MatrixOperand& b,
            double alpha) override;
  bool convolve(const Array& out, const ConvolutionJob& job) override;
  bool deconvolve(const Array& images, const Windows& windows, const Array& features,
                  const Array& matrices, const Array& bias) override;
  bool correlate(const Array& matrices, const Array& images, const Windows& windows,
                 const Array& features) override;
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
};

// How many ids are turned into rows at a time.
inline constexpr index_t kIdBlock = 2048;

// Writes the rows of ids [first, first + count).
void resolve(index_t* rows, const Lookup& lookup, index_t first, index_t count);

// The pointer through which to read all of an array that may be a lazy giant.
inline const std::byte* readable(const Array& array) {
  array.storage().will_read({array.data(), array.bytes()});
  return array.data();
}

// Whether to write an output past the caches, because it would not stay in them anyway.
inline bool worth_streaming(index_t bytes) { return bytes >= 8 * kMiB; }

inline Array scratch(const Shape& shape, DType dtype) {
  return Array::uninitialized(shape, dtype, Context{});
}

}  // namespace widend::cpu

// A point in a GPU's queue of work, for ordering alone.
#pragma once

#include <cuda_runtime.h>

namespace widend::cuda {

class Gpu;

class Marker {
 public:
  explicit Marker(Gpu& gpu, unsigned flags = cudaEventDisableTiming);
  Marker(const Marker&) = delete;
  ~Marker();

  // Moves it to the end of all work so far. Until then it counts as reached.
  void record();

  bool is_reached() const;
  void wait() const;
  cudaEvent_t event() const { return event_; }

 private:
  Gpu& gpu_;
  cudaEvent_t event_ = nullptr;
};

}  // namespace widend::cuda

// Timing a GPU's work with events, so that the host need not wait for it.
#include <cmath>

#include "device/cuda/gpu.h"

namespace widend::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Gpu& gpu) : gpu_(gpu) {
    gpu_.call("create an event", [&] { return cudaEventCreate(&event_); });
  }
  ~CudaEvent() override {
    if (cudaEventDestroy(event_) != cudaSuccess) static_cast<void>(cudaGetLastError());
  }

  void record() {
    gpu_.call("record an event", [&] { return cudaEventRecord(event_, nullptr); });
  }

  index_t since(const Event& earlier) const override {
    const cudaEvent_t other = static_cast<const CudaEvent&>(earlier).event_;
    float milliseconds = 0;
    for (const cudaEvent_t event : {other, event_}) {
      gpu_.call("finish earlier work", [&] { return cudaEventSynchronize(event); });
    }
    gpu_.call("read an event", [&] { return cudaEventElapsedTime(&milliseconds, other, event_); });
    return std::llround(1e6 * milliseconds);
  }

 private:
  const Gpu& gpu_;
  cudaEvent_t event_ = nullptr;
};

}  // namespace

std::unique_ptr<Event> Gpu::record_event() {
  auto event = std::make_unique<CudaEvent>(*this);
  event->record();
  return event;
}

}  // namespace widend::cuda

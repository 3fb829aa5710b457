// Events: they time a GPU's work, and order it with other libraries', without the host's waiting.
#include <cmath>

#include "device/cuda/gpu.h"

namespace widend::cuda {
namespace {

class Timer final : public Event {
 public:
  explicit Timer(Gpu& gpu) : gpu_(gpu), marker_(gpu, cudaEventDefault) { marker_.record(); }

  index_t since(const Event& earlier) const override {
    const Marker& other = static_cast<const Timer&>(earlier).marker_;
    other.wait();
    marker_.wait();
    float milliseconds = 0;
    gpu_.call("read an event",
              [&] { return cudaEventElapsedTime(&milliseconds, other.event(), marker_.event()); });
    return std::llround(1e6 * milliseconds);
  }

 private:
  const Gpu& gpu_;
  Marker marker_;
};

}  // namespace

Marker::Marker(Gpu& gpu, unsigned flags) : gpu_(gpu) {
  gpu_.call("create an event", [&] { return cudaEventCreateWithFlags(&event_, flags); });
}

Marker::~Marker() {
  gpu_.postponing_errors(
      [&] { gpu_.call("destroy an event", [&] { return cudaEventDestroy(event_); }); });
}

void Marker::record() {
  gpu_.call("record an event", [&] { return cudaEventRecord(event_, nullptr); });
}

bool Marker::is_reached() const {
  cudaError_t status = cudaSuccess;
  gpu_.call("ask about earlier work", [&] {
    status = cudaEventQuery(event_);
    if (status != cudaErrorNotReady) return status;
    static_cast<void>(cudaGetLastError());
    return cudaSuccess;
  });
  return status == cudaSuccess;
}

void Marker::wait() const {
  gpu_.call("finish earlier work", [&] { return cudaEventSynchronize(event_); });
}

std::unique_ptr<Event> Gpu::record_event() { return std::make_unique<Timer>(*this); }

// DLPack's numbers are CUDA's handles, those of both default streams included.
void Gpu::order_before(std::uintptr_t stream) {
  const auto other = reinterpret_cast<cudaStream_t>(stream);
  if (other == cudaStreamLegacy) return;
  Marker now(*this);
  now.record();
  call("order another stream", [&] { return cudaStreamWaitEvent(other, now.event(), 0); });
}

void Gpu::keep_until_done(std::shared_ptr<void> owner) noexcept {
  postponing_errors([&] {
    const auto now = std::make_shared<Marker>(*this);
    now->record();
    {
      const std::lock_guard guard(mutex_);
      borrowed_.push_back({std::move(owner), now});
    }
    return_borrowed();
  });
}

// An owner's destructor runs the host program's code, so no lock may be held.
void Gpu::return_borrowed() {
  while (true) {
    Borrowed oldest;
    const std::lock_guard guard(mutex_);
    if (borrowed_.empty() || !borrowed_.front().last_use->is_reached()) return;
    oldest = std::move(borrowed_.front());
    borrowed_.pop_front();
  }
}

}  // namespace widend::cuda

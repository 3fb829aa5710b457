#include "queue.h"

namespace standin {

void Queue::add_upload(const void* host, std::size_t bytes) {
  char* source = static_cast<char*>(const_cast<void*>(host));
  copies_.push_back({queued_, true, source, {source, source + bytes}});
}

void Queue::add_download(void* host, const void* device, std::size_t bytes) {
  const char* source = static_cast<const char*>(device);
  copies_.push_back({queued_, false, static_cast<char*>(host), {source, source + bytes}});
  std::memset(host, 0xa5, bytes);
}

cudaError_t Queue::wait_for(long point) {
  if (has_reached(point)) return cudaSuccess;
  count(kWaits);
  finished_ = point;
  bool intact = true;
  for (; !copies_.empty() && has_reached(copies_[0].point); copies_.pop_front()) {
    const HostCopy& copy = copies_[0];
    if (copy.is_upload) {
      intact &= std::memcmp(copy.host, copy.bytes.data(), copy.bytes.size()) == 0;
    } else {
      std::memcpy(copy.host, copy.bytes.data(), copy.bytes.size());
    }
  }
  return intact ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace standin

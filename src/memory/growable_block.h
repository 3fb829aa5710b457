// Host memory that grows without ever being held twice.
#pragma once

#include "core/storage.h"

namespace widend {

// Zeros until written. Only pages that are written take memory, so spare capacity costs none.
class GrowableBlock {
 public:
  GrowableBlock() = default;
  GrowableBlock(GrowableBlock&& other) noexcept { swap(other); }
  ~GrowableBlock();

  std::byte* data() const { return data_; }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }
  index_t size() const { return size_ - dropped_; }

  // Null unless the block is in a spill file.
  Storage* spilled() const { return spilled_.get(); }

  // Makes the first `bytes` writable, perhaps at a new address. If they would not fit in memory it
  // spills, or throws and changes nothing. Call it before writes that may follow a fork.
  void grow(index_t bytes);

  // Maps the pages of a range, changing no byte. A page that is read before it is written faults
  // twice, and the second time interrupts every other thread.
  void touch(index_t first, index_t end);

  // Gives back the pages before `end`, which must not be used again.
  void drop_before(index_t end);

  void swap(GrowableBlock& other) noexcept;

 private:
  void spill(index_t bytes);

  std::shared_ptr<Storage> spilled_;
  std::byte* data_ = nullptr;
  index_t dropped_ = 0;
  index_t size_ = 0;
  index_t capacity_ = 0;
};

}  // namespace widend
